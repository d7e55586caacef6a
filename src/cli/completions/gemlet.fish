# Completion of gemlet's commands, flags and models for fish.
function __gemlet_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -e words[1]
    for line in (command gemlet __complete $words "$typed" 2>/dev/null)
        if test "$line" = :files
            # A command that fish does not know gets the names of files.
            complete -C "__gemlet_no_such_command $typed"
        else
            printf '%s\n' $line
        end
    end
end
complete -c gemlet -f -a '(__gemlet_complete)'
