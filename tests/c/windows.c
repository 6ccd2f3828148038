#include "system.h"

#ifdef _WIN32
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

#include "harness.h"
#include "nnacl.h"
#include "system/system.h"

size_t page_bytes(void) { return 4096; }

char *reserve_pages(size_t bytes) {
  char *start = VirtualAlloc(NULL, bytes, MEM_RESERVE, PAGE_NOACCESS);
  if (!start) abort();
  return start;
}

void open_pages(char *start, size_t bytes) {
  if (!VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE)) abort();
}

void release_pages(char *start, size_t bytes) { (void)bytes, VirtualFree(start, 0, MEM_RELEASE); }

static DWORD WINAPI call(void *function) { return (*(void (**)(void))function)(), 0; }

void call_on_threads(void (*function)(void), int count) {
  HANDLE threads[MOST_CALLERS];
  for (int i = 0; i < count; i++) threads[i] = CreateThread(NULL, 0, call, &function, 0, NULL);
  CHECK(WaitForMultipleObjects(count, threads, TRUE, INFINITE) == WAIT_OBJECT_0);
  for (int i = 0; i < count; i++) CloseHandle(threads[i]);
}

void pause_briefly(void) { Sleep(2); }

static wchar_t before[MAX_PATH], folder[MAX_PATH];

void enter_new_folder(void) {
  wchar_t parent[MAX_PATH];
  CHECK(GetCurrentDirectoryW(MAX_PATH, before) && GetTempPathW(MAX_PATH, parent));
  CHECK(GetTempFileNameW(parent, L"nn", 0, folder) && DeleteFileW(folder));
  CHECK(CreateDirectoryW(folder, NULL) && SetCurrentDirectoryW(folder));
}

void leave_folder(void) { CHECK(SetCurrentDirectoryW(before) && RemoveDirectoryW(folder)); }

// In the new folder. It lasts until the next call.
static const wchar_t *wide(const char *path) {
  static wchar_t name[4 * MAX_PATH];
  wcscat(wcscat(wcscpy(name, L"\\\\?\\"), folder), L"\\");
  MultiByteToWideChar(CP_UTF8, 0, path, -1, name + wcslen(name), 2 * MAX_PATH);
  for (wchar_t *slash; (slash = wcschr(name, L'/'));) *slash = L'\\';
  return name;
}

void make_folder(const char *path) { CHECK(CreateDirectoryW(wide(path), NULL)); }
bool remove_path(const char *path) {
  return DeleteFileW(wide(path)) || RemoveDirectoryW(wide(path));
}

void set_read_only(const char *path, bool is_read_only) {
  CHECK(SetFileAttributesW(wide(path),
                           is_read_only ? FILE_ATTRIBUTE_READONLY : FILE_ATTRIBUTE_NORMAL));
}

// As the C library's fopen holds a file, and Python's open.
static void test_a_file_that_may_not_be_deleted_stays(void) {
  enter_new_folder();
  CHECK(save_text("file", "old") == NNACL_OK);
  const HANDLE held =
      CreateFileW(L"file", GENERIC_READ, FILE_SHARE_READ, NULL, OPEN_EXISTING, 0, NULL);
  CHECK(save_text("file", "new") == NNACL_IO_ERROR && holds_text("file", "old"));
  CloseHandle(held);
  CHECK(save_text("caf\xe9", "new") == NNACL_IO_ERROR && strstr(nnacl_last_error(), "UTF-8"));
  CHECK(remove_path("file"));
  leave_folder();
}

static void test_affinity_limits_the_cores(void) {
  DWORD_PTR allowed, all;
  CHECK(GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all));
  CHECK(nnacl_usable_cores().count >= (size_t)__builtin_popcountll(allowed));
  CHECK(SetProcessAffinityMask(GetCurrentProcess(), allowed & -allowed));
  CHECK(nnacl_usable_cores().count == 1);
  SetProcessAffinityMask(GetCurrentProcess(), allowed);
}

void (*const SYSTEM_TESTS[])(void) = {test_a_file_that_may_not_be_deleted_stays,
                                      test_affinity_limits_the_cores, NULL};
#endif
