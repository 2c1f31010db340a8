# shellcheck shell=bash
# Completion for runmoat. It reads commands and flags from the program's own help.

_runmoat_offer() { mapfile -t COMPREPLY < <(compgen -W "$1" -- "${COMP_WORDS[COMP_CWORD]}"); }

_runmoat_profiles() { "$1" profile list 2>/dev/null | cut -d ' ' -f 1; }

# What follows "runmoat VERB" on its usage line, or else the global flags.
_runmoat_usage() {
    if [ -z "$2" ]; then
        "$1" --help | sed -n '/^Flags:/,$ s/^  \(--[^ ]*\( [^ ]\+\)\?\).*/[\1]/p'
    else
        "$1" "$2" --help 2>/dev/null | sed -n '/^$/q; s/^Usage: runmoat [^ ]*//; p'
    fi
}

_runmoat() {
    local program=$1 current=$2 previous=$3 verb='' usage value i
    [ "$previous" != = ] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    usage=$(_runmoat_usage "$program" '')
    for ((i = 1; i < COMP_CWORD; i++)); do
        case ${COMP_WORDS[i]} in
        --) return ;;
        =) ((i++)) ;;
        -*) [[ $usage != *"${COMP_WORDS[i]} "* || ${COMP_WORDS[i + 1]} == = ]] || ((i++)) ;;
        *) verb=${verb:-${COMP_WORDS[i]}} ;;
        esac
    done
    [ -z "$verb" ] || usage=$(_runmoat_usage "$program" "$verb")
    [[ $usage != *"create's flags"* ]] || usage=${usage/create\'s flags/$(_runmoat_usage "$program" create)}

    # An empty answer falls back to file names.
    if [ "$previous" = --profile ] || [[ $verb == profile && $previous != profile ]]; then
        _runmoat_offer "$(_runmoat_profiles "$program")"
    elif [[ $previous == --* && $usage =~ "$previous "([A-Za-z][^]\ ]*) ]]; then
        value=${BASH_REMATCH[1]}
        [[ $value == [A-Z]* ]] || _runmoat_offer "${value//|/ }"
    elif [[ $current == -* ]]; then
        _runmoat_offer "--help $(grep -oE -- '--[a-z][a-z-]*' <<<"$usage")"
    elif [ -z "$verb" ]; then
        _runmoat_offer "$("$program" --help | sed -n '/^Commands/,/^$/ s/^  \([^ ]*\).*/\1/p')"
    elif [ "$previous" = "$verb" ]; then
        _runmoat_offer "$(sed -E 's/--[a-z-]+( [^] ]+)?//g' <<<"$usage" | grep -oE '\b[a-z]+\b')"
    fi
}

complete -o default -F _runmoat runmoat
