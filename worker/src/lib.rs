//! Reads input once, derives tables with SQL, and loads native store files.
