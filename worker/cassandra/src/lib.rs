//! The SSTable format, the token ring and a Cassandra streaming client.
