# shellcheck shell=bash
# Completion of gemlet's commands, flags and models for bash.
_gemlet() {
  local line=${COMP_LINE:0:COMP_POINT} words candidate
  # Bash splits a word at ":" and "=", which the name of a model or a flag with its value may hold.
  # shellcheck disable=SC2162  # A backslash keeps a space within its word.
  read -a words <<<"$line"
  [[ $line != *[^\\][[:space:]] ]] || words+=("")
  local typed=${words[${#words[@]} - 1]}
  local before=${typed%"$2"}
  COMPREPLY=()
  while IFS=$'\t' read -r candidate _; do
    if [[ $candidate == :files ]]; then
      compopt -o default 2>/dev/null
    else
      COMPREPLY+=("${candidate#"$before"}")
    fi
  done < <(command gemlet __complete "${words[@]:1}" 2>/dev/null)
}
complete -F _gemlet gemlet
