# shellcheck shell=bash
# Functions that put a stand-in image together from this machine's files.

prefix=pfpipe-stand-in/

# Copies the shared libraries that programs need into the image's folder, at the same paths.
add_libraries() {
  { ldd "$@" 2>/dev/null || true; } | grep -o '/[^ :]*\.so[^ :]*' | grep -v "^$folder" | sort -u | while read -r library; do
    mkdir -p "$folder$(dirname "$library")"
    cp --dereference "$library" "$folder$library"
  done
}

begin_image() {
  folder=$(mktemp -d)
  install -d -m 1777 "$folder/tmp"
}

end_image() {
  chmod 755 "$folder"
  tar -C "$folder" -c . | docker import --change "ENV PATH=$2" - "$prefix$1" >/dev/null
  rm -rf "$folder"
}
