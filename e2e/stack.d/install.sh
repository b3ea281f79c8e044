# shellcheck shell=bash
# Pinned packages, unpacked into folders of the cache. Nothing is installed on the host itself.

tools_export() {
    export STACK_TOOLS=$CACHE/tools PATH=$CACHE/tools/bin:$CACHE/python/bin:$PATH
}

install_tools() {
    install_from conda tools ca-certificates jq=1.8.2 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 lua=5.1.5 \
        minio-client=2025.08.13.08.35.41 prometheus=2.34.0 shellcheck=0.11.0
    install_from conda python python=3.12 cramjam=2.11.0 fastavro=1.12.1 mypy=1.20.0 pyarrow=25.0.0 zstandard=0.25.0
}

# install_from conda|debian|maven NAME PACKAGE…: fills $CACHE/NAME, unless it already holds exactly these packages.
install_from() {
    is_installed "${@:2}" || locked install install_afresh "$@"
}

is_installed() {
    [[ -e $CACHE/$1/.packages && $(<"$CACHE/$1/.packages") == "${*:2}" ]]
}

install_afresh() {
    is_installed "${@:2}" && return
    say "installing $2"
    rm -rf "${CACHE:?}/$2"
    "fetch_$1" "$CACHE/$2" "${@:3}" >&2
    echo "${*:3}" >"$CACHE/$2/.packages"
}

require() {
    command -v "$1" >/dev/null || fail "$1 is not on PATH; docs/development.md lists what the stack needs"
}

fetch_conda() {
    require micromamba
    micromamba create --quiet --yes --root-prefix "$CACHE/conda" --prefix "$1" \
        --override-channels --channel conda-forge "${@:2}"
}

# Unpacked and not installed: the containerd package would start a service and displace Docker's.
fetch_debian() {
    local package apt=(apt-get -qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1" -o APT::Sandbox::User=root)
    require apt-get
    mkdir -p "$1/lists/partial"
    "${apt[@]}" update
    (cd "$1" && "${apt[@]}" download "${@:2}")
    for package in "$1"/*.deb; do dpkg --extract "$package" "$1"; done
    rm -r "$1"/*.deb "$1/lists"
}

# Packages are GROUP:ARTIFACT:VERSION[:CLASSIFIER]. One that ends in ! comes without its dependencies.
fetch_maven() {
    local package group artifact version classifier
    require mvn
    mkdir -p "$1"
    {
        echo '<project><modelVersion>4.0.0</modelVersion>'
        echo '<groupId>dev.bulkload</groupId><artifactId>stack</artifactId><version>1</version><dependencies>'
        for package in "${@:2}"; do
            IFS=: read -r group artifact version classifier <<<"${package%!}"
            echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version>"
            [[ -z $classifier ]] || echo "<classifier>$classifier</classifier>"
            [[ $package != *! ]] ||
                echo '<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>'
            echo '</dependency>'
        done
        echo '</dependencies></project>'
    } >"$1/pom.xml"
    MAVEN_OPTS="${MAVEN_OPTS:-} -XX:TieredStopAtLevel=1" mvn --batch-mode --quiet --file "$1/pom.xml" \
        org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$1/lib"
}
