//! The BulkLoad and BulkLoadRun resource types.
