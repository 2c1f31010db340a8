/* Prints the profile loader's tables as a JSON Schema, for complete.py to complete. */
#include "profiles/layer.h"
#include "profiles/reader.h"

static const struct {
    field_reader *read;
    const char *definition; /* in shapes.json */
} kinds[] = {
    { read_bool, "boolean" },  { read_count, "count" },       { read_millionths, "number" },
    { read_size, "size" },     { read_duration, "duration" }, { read_string, "string" },
    { read_path, "path" },     { read_strings, "strings" },   { read_paths, "paths" },
    { read_period, "period" },
};

static void describe_object(struct json *schema, const struct field *fields);

static void describe(struct json *schema, const struct field *field)
{
    if (field->fields && field->fields->key)
        describe_object(schema, field->fields);
    json_add_strings(schema, "enum", field->choices);
    for (size_t i = 0; i < LENGTH(kinds); i++)
        if (field->read == kinds[i].read)
            json_add_printf(schema, "$ref", "#/$defs/%s", kinds[i].definition);
    if (field->read != read_count && field->read != read_millionths && field->read != read_size)
        return;
    void (*add)(struct json *, const char *, uint64_t) =
        field->read == read_millionths ? json_add_millionths : json_add_uint;
    add(schema, "minimum", field->least);
    if (field->most > 0)
        add(schema, "maximum", field->most);
}

static void describe_object(struct json *schema, const struct field *fields)
{
    json_add_string(schema, "type", "object");
    json_add_bool(schema, "additionalProperties", false);
    struct json *properties = json_add_object(schema, "properties");
    for (; fields->key; fields++)
        describe(json_add_object(properties, fields->key), fields);
}

int main(void)
{
    ARENA(arena);
    struct error err;
    struct json *schema = json_new(&arena, JSON_OBJECT);
    describe_object(schema, profile_fields);
    return json_print(schema, &err) < 0;
}
