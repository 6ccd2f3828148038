// What the tests need from the operating system. posix.c and windows.c each guard themselves.
#pragma once

#include <stdbool.h>
#include <stddef.h>

size_t page_bytes(void);

// Reserved pages take no memory, and fault when touched until they are opened.
char *reserve_pages(size_t bytes);
void open_pages(char *start, size_t bytes);
void release_pages(char *start, size_t bytes);

// Calls the function on this many new threads at once, and waits for them.
enum { MOST_CALLERS = 4 };
void call_on_threads(void (*function)(void), int count);
void pause_briefly(void);  // for longer than the pool's workers spin

// Paths are UTF-8. Between these two calls, the current folder is a new one, which must be left
// empty.
void enter_new_folder(void);
void leave_folder(void);
void make_folder(const char *path);
bool remove_path(const char *path);
void set_read_only(const char *path, bool is_read_only);

// The tests of what only this system has, up to a NULL.
extern void (*const SYSTEM_TESTS[])(void);
