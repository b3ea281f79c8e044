-- The MySQL table that mysql-to-cassandra.yaml reads.
SET sql_mode = '';
CREATE DATABASE IF NOT EXISTS shop;
CREATE TABLE IF NOT EXISTS shop.users (id int PRIMARY KEY, email varchar(100), born date);
REPLACE INTO shop.users VALUES
    (1, 'Ada@example.com', '1985-12-10'),
    (2, 'bo@example.com', '0000-00-00'),
    (3, NULL, '2001-02-03');
