#!/bin/sh
# Checks what the host must provide, installs what it can, and names the rest.
#
# Usage: prerequisites.sh build|test|bench
#   PYTHON  The interpreter to check (default: python3).
#   VENV    The project's virtual environment, which need not exist yet (default: .venv).
#
# Root installs Debian packages with apt-get. Otherwise a C compiler and bubblewrap are fetched
# from conda-forge into the user's cache, and linked into $VENV/bin.
# Exit status: 0 if nothing is missing, 1 if something is, 2 for a usage error.
set -u

target=${1-}
case $target in
build | test | bench) ;;
*)
    echo "usage: $0 build|test|bench" >&2
    exit 2
    ;;
esac

project=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
PYTHON=${PYTHON:-python3}
VENV=${VENV:-$project/.venv}
PATH=$VENV/bin:$PATH
missing_count=0
apt_updated=

log() {
    printf 'prerequisites: %s\n' "$*" >&2
}

report_missing() {
    log "$*"
    missing_count=$((missing_count + 1))
}

has_commands() {
    for name; do
        command -v "$name" || return
    done
}

# Arguments: Debian package names.
install_with_apt() {
    if ! { [ $# -gt 0 ] && [ "$(id -u)" = 0 ] && has_commands apt-get >/dev/null; }; then
        return 1
    fi
    log "installing with apt-get: $*"
    if [ -z "$apt_updated" ]; then
        apt_updated=yes
        apt-get update -qq
    fi
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@"
}

# Arguments: a conda-forge package and its version. Prints the directory of its programs.
fetch_from_conda() (
    [ "$(uname -s)" = Linux ] || exit
    log "fetching from conda-forge: $1"
    # The project cannot be installed yet, so its downloader runs from the source tree.
    bootstrap=$(mktemp -d) || exit
    trap 'rm -rf "$bootstrap"' EXIT
    "$PYTHON" -m venv "$bootstrap" >&2 &&
        "$bootstrap/bin/python" -m pip install --quiet --disable-pip-version-check \
            --constraint "$project/requirements-dev.txt" filelock py-rattler >&2 &&
        PYTHONPATH=$project/deploy:$project/verifier "$bootstrap/bin/python" -BPc '
import sys
from skillauditor_deploy.local.toolchain import ProgramError, install_conda_package
try:
    print(install_conda_package(*sys.argv[1:]))
except ProgramError as error:
    sys.exit(str(error))' "$@"
)

# Arguments: a program's path, and the name of its link.
link_program() {
    mkdir -p "$VENV/bin" && ln -sf "$1" "$VENV/bin/$2"
}

fetch_compiler() {
    directory=$(fetch_from_conda c-compiler 2) || return
    for name in cc gcc "${compiler##*/}"; do
        link_program "$directory/gcc" "$name" || return
    done
    link_program "$directory"/*-conda-linux-gnu-ar ar
}

fetch_bubblewrap() {
    directory=$(fetch_from_conda bubblewrap 0) && link_program "$directory/bwrap" bwrap
}

# Arguments: the check (a command), the Debian packages, the message if the check still fails,
# and optionally a function that installs the prerequisite without root.
require() {
    # shellcheck disable=SC2086 # $1 and $2 are word lists
    for installer in : "install_with_apt $2" "${4:-false}"; do
        if $installer && $1 >/dev/null 2>&1; then
            return
        fi
    done
    report_missing "$3${2:+ (in Debian: apt-get install $2)}"
    return 1
}

query_python() {
    "$PYTHON" -Ic "import sys, sysconfig; print($1)"
}

is_supported_python() {
    "$1" -Ic 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null
}

has_venv() {
    "$PYTHON" -Ic 'import ensurepip, venv'
}

has_python_headers() {
    [ -f "$(query_python 'sysconfig.get_path("include")')/Python.h" ]
}

# setuptools calls the compiler that built Python, and ckzg's own build calls cc and ar.
has_compiler() {
    has_commands cc ar && echo '#include <stdlib.h>' | "$compiler" -x c -c -o /dev/null -
}

has_iproute2() (
    PATH=$PATH:/usr/sbin:/sbin
    has_commands ip
)

# The same locations as in tests/support/browser.py.
has_chromium() {
    if [ -n "${SKILLAUDITOR_TEST_CHROMIUM-}" ]; then
        has_commands "$SKILLAUDITOR_TEST_CHROMIUM"
        return
    fi
    browsers=${PLAYWRIGHT_BROWSERS_PATH:-${XDG_CACHE_HOME:-$HOME/.cache}/ms-playwright}
    for candidate in chromium chromium-browser google-chrome "$browsers"/chromium-*/*/chrome; do
        has_commands "$candidate" && return
    done
}

check_python() {
    if [ -e "$VENV/pyvenv.cfg" ] && ! is_supported_python "$VENV/bin/python"; then
        log "$VENV has no working Python 3.15 or later; delete it, so that make recreates it"
        exit 1
    fi
    if ! version=$(query_python '"%d.%d" % sys.version_info[:2]' 2>/dev/null); then
        log "Python 3.15 or later is required, but $PYTHON does not run; set PYTHON to its path"
        exit 1
    fi
    if ! is_supported_python "$PYTHON"; then
        log "Python 3.15 or later is required, but $PYTHON is $version; set PYTHON to a newer one"
        exit 1
    fi
    # Debian's packages can complete only Debian's own interpreter.
    package=
    [ "$(query_python sys.base_prefix)" != /usr ] || package=python$version
    require has_venv "${package:+$package-venv}" \
        "$PYTHON lacks the venv or ensurepip module" || exit 1
    require has_python_headers "${package:+$package-dev}" \
        "$PYTHON lacks its C headers (Python.h), which are required to build ckzg"
}

check_compiler() {
    compiler=${CC:-$(query_python 'sysconfig.get_config_var("CC") or "cc"')}
    compiler=${compiler%% *}
    require has_compiler "gcc libc6-dev" \
        "a C compiler ($compiler, cc and ar) is required to build ckzg, which has no wheel" \
        fetch_compiler
}

check_user_namespaces() {
    require "has_commands unshare nsenter mount" "util-linux mount" \
        "unshare, nsenter and mount are required to isolate the tests" || return
    if ! error=$(unshare --map-root-user --net --mount true 2>&1); then
        report_missing "user namespaces are required, but this system denies them; check the" \
            "sysctls user.max_user_namespaces, kernel.unprivileged_userns_clone and" \
            "kernel.apparmor_restrict_unprivileged_userns, or the container's seccomp profile" \
            "($error)"
    fi
}

check_test_tools() {
    if [ "$(uname -s)" != Linux ]; then
        report_missing "make $target requires Linux, but the platform is $(uname -s)"
        return
    fi
    require "has_commands bwrap" bubblewrap "bubblewrap (bwrap) is not on PATH" fetch_bubblewrap
    check_user_namespaces
    for program in git curl openssl; do
        require "has_commands $program" "$program" "$program is not on PATH"
    done
    require has_iproute2 iproute2 "iproute2 (ip) is not on PATH"
}

check_python
check_compiler
case $target in
test)
    check_test_tools
    require has_chromium "chromium fonts-liberation" "Chromium was not found; set \
SKILLAUDITOR_TEST_CHROMIUM to its path, or run \`make lint && .venv/bin/playwright install chromium\`"
    ;;
bench)
    check_test_tools
    require "has_commands wrk" wrk "wrk is not on PATH"
    ;;
esac
[ "$missing_count" = 0 ]
