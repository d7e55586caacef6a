#!/usr/bin/env bash
# link.sh ZIG TARGET COMMAND... runs one of CMake's link commands with Zig, against Darwin's libSystem.
#
# The other libraries in the command are Linux's, so they are left out. Each symbol that then stays undefined must be
# one that they export, or one of libc++, which a Mac has and which Zig would take minutes to build.
set -euo pipefail
export LC_ALL=C
zig=$1 target=$2
shift 3

arguments=() libraries=() output=
while (($#)); do
  case $1 in
    */libm.so | */libc.so | */libdl.* | */libpthread.* | */librt.*) ;; # libSystem must have all that we use of these.
    *.so | *.so.*) libraries+=("$1") ;;
    -isystem) shift ;;
    --target=* | -nostdinc | -D*) ;;
    -Xlinker) # As in `-Xlinker -force_load ARCHIVE`, which Zig takes only in one piece.
      arguments+=("-Wl,$2")
      shift
      if [[ $1 == -force_load ]]; then
        [[ $2 != -Xlinker ]] || shift
        arguments[-1]+=,$2
        shift
      fi
      ;;
    -o)
      output=$2
      shift
      ;;
    *) arguments+=("$1") ;;
  esac
  shift
done
"$zig" cc -target "$target" -w -fno-sanitize=all "${arguments[@]}" -Wl,-undefined,dynamic_lookup -o "$output"

# Parameters are dropped, since the two systems have different types behind std::string and uint64_t.
plain_names() { llvm-cxxfilt --no-strip-underscore | sed 's/\[abi:[^]]*]//g; s/(.*//; s/std::__1::/std::/g' | sort -u; }

of_libcxx='^_Z(T[ISTV]|T[hv][0-9n_]+)?(NK?)?(St|10__cxxabi)' # Its namespaces.
of_libcxx+='|^_Z(n[wa]|d[la])|^_ZTI(PK?)?[a-z]$'             # new and delete, and the typeinfo of plain types.
of_libcxx+='|^__(cxa_|gxx_|dynamic_cast$)'
wanted=$(llvm-nm -m --undefined-only "$output" | grep -v '(from libSystem)$' | sed 's/.* external _//' |
  grep -Ev "$of_libcxx" | plain_names)
offered=$(llvm-nm --dynamic --defined-only --format=just-symbols "${libraries[@]}" | sed 's/@.*//' | plain_names)
missing=$(comm -23 <(echo "$wanted") <(echo "$offered"))
if [[ -n $missing ]]; then
  printf 'On macOS, nothing that %s links would define:\n%s\n' "$output" "$missing" >&2
  rm "$output"
  exit 1
fi
