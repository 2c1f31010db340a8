#include "cli/options.h"

#include <string.h>

#include "base/text.h"

static const struct option_spec *find(const struct option_spec *table, struct span name)
{
    for (; table && table->name; table++)
        if (span_is(name, table->name) ||
            (name.size == 1 && table->letter && name.data[0] == (uint8_t)table->letter))
            return table;
    return NULL;
}

static int parse_one(const struct option_spec *table, char ***args, struct error *err)
{
    const char *word = *(*args)++;
    /* Go's flag package, which runsc uses, takes a long name after one dash too. */
    const char *name = word + (word[1] == '-' ? 2 : 1);
    const char *value = strchr(name, '=');
    const struct option_spec *option = find(table, span_of(name, strcspn(name, "=")));
    int shown = (int)strcspn(word, "=");
    if (!option)
        return fail(err, USAGE_ERROR, "unknown flag %.*s", shown, word);
    if (value)
        value++;

    if (!option->value && !option->list) {
        if (value && !text_is(value, "true") && !text_is(value, "false"))
            return fail(err, USAGE_ERROR, "%.*s takes no value", shown, word);
        if (option->flag)
            *option->flag = !text_is(value, "false");
        return 0;
    }
    if (!value && !**args)
        return fail(err, USAGE_ERROR, "%s needs a value", word);
    if (!value)
        value = *(*args)++;
    if (option->value)
        *option->value = value;
    else
        json_add_string(option->list, NULL, value);
    return 0;
}

static bool is_flag(const char *word)
{
    return word && word[0] == '-' && word[1] != '\0';
}

int options_parse(const struct option_spec *table, char ***args, struct error *err)
{
    while (is_flag(**args)) {
        if (text_is(**args, "--")) {
            (*args)++;
            break;
        }
        int r = parse_one(table, args, err);
        if (r < 0)
            return r;
    }
    return 0;
}

int options_parse_all(const struct option_spec *table, char **args, size_t least, size_t most,
                      struct error *err)
{
    size_t count = 0;
    bool only_operands = false;
    for (char **rest = args; *rest;) {
        if (only_operands || !is_flag(*rest)) {
            args[count++] = *rest++;
        } else if (text_is(*rest, "--")) {
            only_operands = true;
            rest++;
        } else {
            int r = parse_one(table, &rest, err);
            if (r < 0)
                return r;
        }
    }
    args[count] = NULL;
    if (count > most)
        return fail(err, USAGE_ERROR, "unexpected argument \"%s\"", args[most]);
    return count < least ? fail(err, USAGE_ERROR, "an argument is missing") : 0;
}
