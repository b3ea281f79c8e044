# shellcheck shell=bash
# General SQL engines: the judge of the TPC-H queries, and peers of the benchmarks.

# DuckDB loads the extension only with its makers' signature.
pin tpch pypi duckdb==1.5.5 duckdb-extension-tpch==1.5.5
pin engines pypi chdb==4.6.0 duckdb==2.0.1 polars==2.2.0 pyspark==4.3.0

# run_python SET ARG…
run_python() {
    [[ ${PINS[$1]:-} == pypi* ]] || usage
    need python jdk-17 "$1"
    PYTHONPATH=${FOLDER[$1]} JAVA_HOME=${FOLDER[jdk-17]}/lib/jvm exec "${FOLDER[python]}/bin/python" "${@:2}"
}
