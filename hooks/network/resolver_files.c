#include "hooks/network/resolver_files.h"

static bool take_line(struct span *text, struct span *ret)
{
    struct span line;
    if (!span_take_field(text, '\n', &line))
        return false;
    if (!span_take_until(&line, '#', ret))
        *ret = line;
    return true;
}

static void parse_word(struct span keyword, struct span word, struct resolv_conf *conf)
{
    uint64_t ndots;
    if (span_is(keyword, "nameserver") && conf->server_count < RESOLVERS_MAX) {
        conf->server_count += address_parse(word, &conf->servers[conf->server_count]);
    } else if (span_is(keyword, "search") && conf->search_count < SEARCH_DOMAINS_MAX) {
        conf->search_count += name_parse(word, &conf->search[conf->search_count]);
    } else if (span_is(keyword, "options") && span_accept(&word, "ndots:") &&
               span_take_decimal(&word, &ndots)) {
        conf->ndots = (unsigned)SMALLER(ndots, 15);
    }
}

void resolv_conf_parse(struct span text, struct resolv_conf *ret)
{
    *ret = (struct resolv_conf){ .ndots = 1 };
    struct span line, keyword, word;
    while (take_line(&text, &line)) {
        if (!span_take_word(&line, &keyword))
            continue;
        if (span_is(keyword, "search") || span_is(keyword, "domain")) {
            keyword = span_of_text("search");
            ret->search_count = 0; /* the last such line counts */
        }
        while (span_take_word(&line, &word))
            parse_word(keyword, word, ret);
    }
    if (ret->server_count == 0)
        ret->servers[ret->server_count++] = address_of_ipv4(INADDR_LOOPBACK);
}

bool hosts_next(struct hosts_cursor *cursor)
{
    for (struct span word;;) {
        while (span_take_word(&cursor->line, &word))
            if (name_parse(word, &cursor->name))
                return true;
        if (!take_line(&cursor->rest, &cursor->line))
            return false;
        if (!span_take_word(&cursor->line, &word) || !address_parse(word, &cursor->address))
            cursor->line.size = 0;
    }
}
