//! A cluster whose node, API server and pods have only IPv6 addresses.

use bulkload_e2e::s3_proxy::Proxy;

use super::*;

#[test]
#[ignore = "it needs a stack with STACK_IPV6"]
fn the_operator_passes_its_probes_and_workers_reach_s3() {
    let namespace = Namespace::with_operator();
    let node = namespace.list(OPERATOR_PODS)[0]["status"]["hostIP"].clone();
    namespace.bucket.put("input/rows.csv", "k,v\na,1\n");
    let files = json!({"uri": namespace.bucket.uri("output"), "format": "csv"});
    let spec = json!({
        "s3": {"endpoint": Proxy::start_at(text(&node)).endpoint},
        "sources": [{"name": "input", "uri": namespace.bucket.uri("input/rows.csv")}],
        "targets": [{"name": "files", "files": files, "tables": [{"name": "rows"}]}],
    });
    namespace.apply(&namespace.load("load", spec));
    namespace.await_runs("load", 1);

    let mut written = namespace.bucket.keys("output/");
    written.retain(|key| key.ends_with(".csv"));
    assert_eq!(namespace.bucket.text(&written[0]), "\"k\",\"v\"\na,1\n");
    for pod in namespace.list("pods") {
        let status = &pod["status"];
        assert!(
            text(&status["podIP"]).contains(':') && status["podIPs"][1].is_null(),
            "{status}"
        );
        assert_eq!(status["containerStatuses"][0]["restartCount"], 0);
    }
}
