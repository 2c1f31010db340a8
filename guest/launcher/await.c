/* A job's sandbox boots before its command is known. The command then comes on stdin, ahead of the
 * job's own input, of which not a byte is read here. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest/launcher/launcher.h"

static void read_exactly(void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = data ? read(STDIN_FILENO, (char *)data + done, size - done) : -1;
        if (n <= 0)
            _exit(125);
        done += (size_t)n;
    }
}

char **await_command(void)
{
    struct command_header header;
    read_exactly(&header, sizeof(header));
    char *text = calloc((size_t)header.size + 1, 1);
    read_exactly(text, header.size);

    /* The words, NULL, the variables, NULL. */
    size_t count = 0;
    for (size_t i = 0; i < header.size; i++)
        count += text[i] == '\0';
    char **list = (char **)calloc(count + 2, sizeof(*list));
    if (!list || header.words == 0 || header.words > count)
        _exit(125);
    for (size_t i = 0; i < count; i++, text += strlen(text) + 1)
        list[i + (i >= header.words)] = text;
    environ = list + header.words + 1;
    return list;
}
