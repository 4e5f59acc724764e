# shellcheck shell=bash
# Functions that install what is missing. The caller sets `root` to the repository.

tools=${root:?}/target/tools

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

need_debian() {
  if ! command -v dpkg-query >/dev/null; then
    echo "this is not Debian; if a step fails, install the equivalents of: $*" >&2
    return
  fi
  local missing=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} = 0 ] && return
  echo "installing ${missing[*]}" >&2
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_unpacked FOLDER PACKAGE...: unpacks the first that Debian has under target/tools, so that no service starts.
need_unpacked() {
  local folder=$tools/$1
  shift
  [ -d "$folder/usr" ] && return
  mkdir -p "$folder"
  as_root apt-get update -qq
  for package in "$@"; do
    (cd "$folder" && apt-get download -qq "$package" 2>/dev/null) && break
  done
  dpkg-deb --extract "$folder"/*.deb "$folder"
}

# need_conda FOLDER PACKAGE...: installs conda-forge's packages under target/tools.
need_conda() {
  local folder=$tools/$1
  shift
  [ -d "$folder/bin" ] && return
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "install micromamba or conda, which is needed to fetch: $*" >&2
    return 1
  }
  "$conda" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@" >/dev/null
}

# need_maven POM FOLDER: fetches the jars that a pom lists.
need_maven() {
  command -v jlink >/dev/null || need_debian default-jdk-headless
  command -v mvn >/dev/null || need_debian maven
  [ "$2" -nt "$1" ] && return
  rm -rf "$2" "$2.part"
  mvn --batch-mode --quiet --file "$1" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    -DoutputDirectory="$2.part" -DmarkersDirectory="$tools/markers"
  mv "$2.part" "$2"
}
