CREATE KEYSPACE IF NOT EXISTS shop WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1};

CREATE TABLE IF NOT EXISTS shop.users (id int PRIMARY KEY, email text, born date);

CREATE TABLE IF NOT EXISTS shop.users_by_email (email text PRIMARY KEY, id int);
