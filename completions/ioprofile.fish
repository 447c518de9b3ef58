# fish completion for ioprofile. The words come from the installed parsers, so they cannot go stale.
function __ioprofile_words
    set -l words (commandline -opc)
    set -l program (command -s -- (string replace -r '^~/' $HOME/ -- $words[1])); or return
    set -l folder (dirname -- (realpath -- $program))
    set -l found ($folder/_ioprofile-complete (string escape -- $words) (commandline -ct | string collect -a) 2>/dev/null)
    string join \n -- $found
    if test (count $words) = 1 -o -z "$found"
        __fish_complete_path (commandline -ct | string replace -r -- '^-[^=]*=' '' | string unescape)
    end
end
complete -c ioprofile -f -a '(__ioprofile_words)'
