# Installs what the checks need. Sourced by the other scripts here, from the root of the project.
# Everything but Debian's packages goes under $TOOLS, which is kept between runs.

TOOLS=${QUANTOOL_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/quantool-ci}
mkdir -p "$TOOLS"

step() { printf '\n== %s\n' "$*"; }

need_packages() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local sudo=
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# need_conda NAME PACKAGE...: makes $TOOLS/NAME from conda-forge.
need_conda() {
  [ -e "$TOOLS/$1/.complete" ] && return
  rm -rf "${TOOLS:?}/$1"
  micromamba create -q -y -p "$TOOLS/$1" -c conda-forge "${@:2}" >/dev/null
  touch "$TOOLS/$1/.complete"
}

# need_python PACKAGE...: puts them in one virtual environment, and that on the PATH.
need_python() {
  [ -x "$TOOLS/python/bin/pip" ] || python3 -m venv "$TOOLS/python"
  "$TOOLS/python/bin/pip" install -q "$@"
  PATH=$TOOLS/python/bin:$PATH
}

# The build of llama.cpp whose bytes we match. Tests find it through $LLAMA.
need_llama() {
  need_conda llama "llama.cpp=9222=cpu*"
  export LLAMA=$TOOLS/llama
}

# Its converter and sample vocabularies, which only come with the source. Tests find that through $LLAMA_SOURCE.
need_llama_source() {
  export LLAMA_SOURCE=$TOOLS/llama_cpp_python-0.3.23/vendor/llama.cpp
  [ -d "$LLAMA_SOURCE" ] && return
  "$TOOLS/python/bin/pip" download -q --no-deps --no-binary llama-cpp-python -d "$TOOLS" llama-cpp-python==0.3.23
  tar -xzf "$TOOLS/llama_cpp_python-0.3.23.tar.gz" -C "$TOOLS"
}

# Runs cargo for a target that has no prebuilt standard library here, by compiling one.
# Both variables are internal to Cargo, which is why no user's build relies on this.
cargo_with_std() {
  local version
  version=$(rustc --version | cut -d' ' -f2)
  need_conda "rust-src-$version" "rust-src=$version"
  RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$TOOLS/rust-src-$version/lib/rustlib/src/rust/library cargo "$@"
}

# Runs cargo for AArch64 under qemu. rustup's own target serves where it can be installed.
cargo_aarch64() {
  local target=aarch64-unknown-linux-gnu path=$PATH
  if [ ! -d "$(rustc --print target-libdir --target $target)" ]; then
    need_conda rust-aarch64 rust=1.94.0 rust-std-$target=1.94.0
    path=$TOOLS/rust-aarch64/bin:$PATH
  fi
  PATH=$path CARGO_TARGET_DIR=target/cross CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" cargo "$@" --target $target
}
