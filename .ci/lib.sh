# Shared by the scripts in this folder: installs the outside programs that they need.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

tools=${MESHLITE_CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/meshlite-ci}
mkdir -p "$tools"

# Compiling takes much of the time, so every step builds as a release does, and they share one cache.
# The compiler and vet collect garbage less often; the programs under test keep Go's default.
CGO_ENABLED=0
GOFLAGS="$(go env GOFLAGS) -trimpath -gcflags=all=-dwarf=false '-toolexec=env GOGC=400'"
# These large libraries belong to rivals and providers, and CI never measures them. They compile faster unoptimized.
for library in github.com/anthropics github.com/openai github.com/nats-io github.com/jackc modernc.org; do
  GOFLAGS+=" '-gcflags=$library/...=-dwarf=false -N -l'"
done
export CGO_ENABLED GOFLAGS

# unoptimized COMMAND...: halves the time of a build that cannot use that cache, and is never run.
unoptimized() { GOFLAGS="$GOFLAGS '-gcflags=all=-dwarf=false -N -l'" "$@"; }

step() { printf '\n== %s (at %ss)\n' "$*" "$SECONDS"; }

# need_apt PACKAGE...: installs the Debian packages that are missing.
need_apt() {
  local package missing=() sudo=()
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  flock "$tools/apt.lock" "${sudo[@]}" sh -c 'apt-get update -qq &&
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null' apt "${missing[@]}"
}

# need_conda NAME SPEC...: installs conda-forge packages in a prefix of their own, and puts it on PATH.
need_conda() {
  local prefix=$tools/$1
  shift
  if [[ $(cat "$prefix/.specs" 2>/dev/null) != "$*" ]]; then
    command -v micromamba >/dev/null || { echo "micromamba is needed to install: $*" >&2; return 1; }
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@"
    echo "$*" >"$prefix/.specs"
  fi
  PATH=$prefix/bin:$PATH
}

# unpack_apt PACKAGE: unpacks a Debian package into $tools/PACKAGE. Installing a server would start it on every interface.
unpack_apt() {
  [[ -d $tools/$1/usr ]] && return
  mkdir -p "$tools/$1/lists/partial"
  (
    cd "$tools/$1"
    own=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
    apt-get "${own[@]}" update
    apt-get "${own[@]}" download "$1"
    dpkg-deb --extract "$1"_*.deb .
  )
}

# need_registry: puts Docker's registry on PATH.
need_registry() {
  unpack_apt docker-registry
  PATH=$tools/docker-registry/usr/bin:$PATH
}

# need_npm DIR: installs Node and the packages locked in DIR, and puts their programs on PATH.
need_npm() {
  need_conda node nodejs=22
  if ! cmp -s "$1/package-lock.json" "$1/node_modules/.installed"; then
    npm ci --prefix "$1"
    cp "$1/package-lock.json" "$1/node_modules/.installed"
  fi
  PATH=$(realpath "$1")/node_modules/.bin:$PATH
}
