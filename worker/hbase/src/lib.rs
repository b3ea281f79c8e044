//! The HFile format and an HBase RPC client.
