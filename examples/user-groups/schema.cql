CREATE KEYSPACE IF NOT EXISTS social WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1};

CREATE TABLE IF NOT EXISTS social.users (
    user_id bigint PRIMARY KEY,
    handle text,
    country text,
    groups set<text>
);

CREATE TABLE IF NOT EXISTS social.group_members (
    group_id text,
    user_id bigint,
    member text,
    PRIMARY KEY (group_id, user_id)
);

CREATE TABLE IF NOT EXISTS social.group_timeline (
    group_id text,
    event_id timeuuid,
    user_id bigint,
    role text,
    PRIMARY KEY (group_id, event_id)
) WITH CLUSTERING ORDER BY (event_id DESC);
