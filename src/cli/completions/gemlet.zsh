#compdef gemlet
# Completion of gemlet's commands, flags and models for zsh.
_gemlet() {
  local line name wants_files result=1
  local -a candidates
  for line in "${(@f)$(command gemlet __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)}"; do
    name=${line%%$'\t'*}
    if [[ $line == :files ]]; then
      wants_files=1
    elif [[ -n $line ]]; then
      candidates+=("${${:-${name//:/\\:}:${line#*$'\t'}}%:}")
    fi
  done
  _describe gemlet candidates && result=0
  if [[ -n $wants_files ]]; then
    compset -P '--*='
    _files && result=0
  fi
  return result
}

# Zsh runs this file as the function when it finds it on fpath.
if [[ $funcstack[1] == _gemlet ]]; then
  _gemlet "$@"
else
  compdef _gemlet gemlet
fi
