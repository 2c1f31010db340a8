#pragma once

/* Runs `command` as a child, passes signals on to it, reaps orphans, and returns its status. */
int supervise(char **command);

/* Kills the process `leader`, its session and its descendants. */
int end_session(int leader);

/* Replaces this process, or exits 126 or 127 as a shell would. */
_Noreturn void execute(char **command);
