// Files on Windows.
//
// An ordinary rename cannot replace a file that anyone has open or mapped. NTFS also has POSIX's
// rename, which can, if all who have the file open have allowed its deletion. FAT and most network
// drives do not, so there a mapping is marked as blocking, and its owner takes a copy instead.
#include "system/files.h"

#ifdef _WIN32
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

#include "base/error.h"

enum {
  SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
  HAS_POSIX_RENAME = 0x400,  // FILE_SUPPORTS_POSIX_UNLINK_RENAME, which older headers lack
  RENAME_WITH_FLAGS = 22,    // FileRenameInfoEx, likewise
  REPLACING = 1,             // its flags
  AS_POSIX = 2,
  LONGEST_PATH = 32767,
  SUFFIX_ROOM = 32,
  MOST_SET_ASIDE = 16,
  LONGEST_PAUSE_MS = 512,
};

// Too large for a stack.
typedef struct {
  wchar_t given[LONGEST_PATH], target[LONGEST_PATH + SUFFIX_ROOM],
      beside[LONGEST_PATH + SUFFIX_ROOM];
  union {
    FILE_RENAME_INFO rename;
    wchar_t room_for_its_name[LONGEST_PATH + 2 * SUFFIX_ROOM];
  };
} Names;

static int system_error(void) {
  const DWORD code = GetLastError();
  wchar_t wide[256];
  char text[3 * 256];
  DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                code, 0, wide, 256, NULL);
  while (length > 0 && wcschr(L". \r\n", wide[length - 1])) length--;
  const int bytes = WideCharToMultiByte(CP_UTF8, 0, wide, length, text, sizeof text, NULL, NULL);
  return bytes > 0 ? nnacl_fail(NNACL_IO_ERROR, "%.*s", bytes, text)
                   : nnacl_fail(NNACL_IO_ERROR, "Windows's error %lu", code);
}

// Sets the target to the path in full, behind the prefix that lifts the limit of 260 characters.
static int widen(const char *path, Names *names) {
  if (!names) return nnacl_fail(NNACL_NO_MEMORY, "there is not enough memory");
  const int room = LONGEST_PATH - SUFFIX_ROOM;
  if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, names->given, room))
    return nnacl_fail(NNACL_IO_ERROR, "its name is %s",
                      GetLastError() == ERROR_INSUFFICIENT_BUFFER ? "too long" : "not in UTF-8");
  const wchar_t *full = names->beside;
  const DWORD length = GetFullPathNameW(names->given, room, names->beside, NULL);
  if (length == 0) return system_error();
  if (length >= (DWORD)room) return nnacl_fail(NNACL_IO_ERROR, "its name is too long");
  const bool has_prefix = wcsncmp(full, L"\\\\?\\", 4) == 0 || wcsncmp(full, L"\\\\.\\", 4) == 0;
  const bool is_remote = !has_prefix && full[0] == L'\\';
  wcscpy(names->target, has_prefix ? L"" : is_remote ? L"\\\\?\\UNC" : L"\\\\?\\");
  wcscat(names->target, full + is_remote);
  return NNACL_OK;
}

static wchar_t *name_beside(Names *names, const wchar_t *suffix) {
  return wcscat(wcscpy(names->beside, names->target), suffix);
}

// It stands in nobody's way. A folder opens too, so that it can be refused for what it is.
static HANDLE open_existing(const wchar_t *name, DWORD access) {
  return CreateFileW(name, access, SHARE_ALL, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS,
                     NULL);
}

static int examine(HANDLE file, BY_HANDLE_FILE_INFORMATION *facts) {
  if (GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, facts) &&
      !(facts->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY))
    return NNACL_OK;
  return nnacl_fail(NNACL_IO_ERROR, "it is not a regular file");
}

static FileIdentity identity_of(const BY_HANDLE_FILE_INFORMATION *facts) {
  return (FileIdentity){facts->dwVolumeSerialNumber,
                        (uint64_t)facts->nFileIndexHigh << 32 | facts->nFileIndexLow};
}

static int map_open_file(HANDLE file, MappedFile *mapped) {
  BY_HANDLE_FILE_INFORMATION facts;
  TRY(examine(file, &facts));
  const uint64_t bytes = (uint64_t)facts.nFileSizeHigh << 32 | facts.nFileSizeLow;
  if (bytes > PTRDIFF_MAX) return nnacl_fail(NNACL_NO_MEMORY, "it is too large");
  if (bytes == 0) return *mapped = (MappedFile){.identity = identity_of(&facts)}, NNACL_OK;
  const HANDLE section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
  if (!section) return system_error();
  const void *data = MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0);
  const int status = data ? NNACL_OK : system_error();
  CloseHandle(section);
  DWORD abilities = 0;
  GetVolumeInformationByHandleW(file, NULL, 0, NULL, NULL, &abilities, NULL, 0);
  if (data)
    *mapped = (MappedFile){data, (size_t)bytes, identity_of(&facts), (FileHandle)file,
                           !(abilities & HAS_POSIX_RENAME)};
  return status;
}

// The handle is kept, since a replaced file's bytes are promised only to those who have one.
int nnacl_map_file(const char *path, MappedFile *mapped) {
  Names *names = malloc(sizeof *names);
  int status = widen(path, names);
  if (status == NNACL_OK) {
    const HANDLE file = open_existing(names->target, GENERIC_READ);
    status = file == INVALID_HANDLE_VALUE ? system_error() : map_open_file(file, mapped);
    if (file != INVALID_HANDLE_VALUE && (status != NNACL_OK || !mapped->data)) CloseHandle(file);
  }
  free(names);
  return status;
}

void nnacl_unmap_file(const MappedFile *file) {
  if (!file->data) return;
  UnmapViewOfFile(file->data);
  CloseHandle((HANDLE)file->kept);
}

// Unlocking pages that are not locked takes them out of the working set.
void nnacl_forget_file_pages(const MappedFile *file) {
  if (file->data) VirtualUnlock((void *)file->data, file->bytes);
}

int nnacl_write_file(FileHandle file, const void *data, size_t bytes) {
  for (DWORD done = 0, written; done < bytes; done += written)
    if (!WriteFile((HANDLE)file, (const char *)data + done, (DWORD)bytes - done, &written, NULL))
      return system_error();
  return NNACL_OK;
}

// If the target exists, this checks it and follows its links.
static int find_target(Names *names) {
  const HANDLE old = open_existing(names->target, FILE_READ_ATTRIBUTES);
  if (old == INVALID_HANDLE_VALUE)
    return GetLastError() == ERROR_FILE_NOT_FOUND ? NNACL_OK : system_error();
  BY_HANDLE_FILE_INFORMATION facts;
  int status = examine(old, &facts);
  if (status == NNACL_OK && (facts.dwFileAttributes & FILE_ATTRIBUTE_READONLY))
    status = nnacl_fail(NNACL_IO_ERROR, "it is read-only");
  const DWORD length = GetFinalPathNameByHandleW(old, names->beside, LONGEST_PATH, 0);
  if (length > 0 && length < LONGEST_PATH) wcscpy(names->target, names->beside);
  CloseHandle(old);
  return status;
}

static bool names_file(const wchar_t *name, const FileIdentity *identity) {
  const HANDLE file = open_existing(name, FILE_READ_ATTRIBUTES);
  if (file == INVALID_HANDLE_VALUE) return false;
  BY_HANDLE_FILE_INFORMATION facts;
  const bool is_known = GetFileInformationByHandle(file, &facts);
  CloseHandle(file);
  return is_known && is_same_file(*identity, identity_of(&facts));
}

// Who may use the file. NULL if it does not exist, and a new one then takes after its folder.
static void *permissions_of(const wchar_t *name) {
  DWORD bytes = 0;
  GetFileSecurityW(name, DACL_SECURITY_INFORMATION, NULL, 0, &bytes);
  void *permissions = bytes ? malloc(bytes) : NULL;
  if (permissions && GetFileSecurityW(name, DACL_SECURITY_INFORMATION, permissions, bytes, &bytes))
    return permissions;
  free(permissions);
  return NULL;
}

// While it is open, no other save can delete it or write to it.
static int claim(const char *path, Names *names, const FileIdentity *spared, HANDLE *file) {
  const wchar_t *unfinished = name_beside(names, L".unfinished");
  if (spared && names_file(unfinished, spared))
    return nnacl_fail(NNACL_IO_ERROR, "the model was opened from %s.unfinished; rename that first",
                      path);
  const DWORD fault = DeleteFileW(unfinished) ? ERROR_SUCCESS : GetLastError();
  if (fault == ERROR_SHARING_VIOLATION)
    return nnacl_fail(NNACL_IO_ERROR, "another save to it is under way");
  if (fault != ERROR_SUCCESS && GetFileAttributesW(unfinished) != INVALID_FILE_ATTRIBUTES)
    return nnacl_fail(NNACL_IO_ERROR, "%s.unfinished is in the way", path);
  SECURITY_ATTRIBUTES security = {sizeof security, permissions_of(names->target), FALSE};
  *file = CreateFileW(unfinished, GENERIC_WRITE | DELETE, FILE_SHARE_READ, &security, CREATE_NEW,
                      FILE_ATTRIBUTE_NORMAL, NULL);
  const int status = *file == INVALID_HANDLE_VALUE ? system_error() : NNACL_OK;
  free(security.lpSecurityDescriptor);
  return status;
}

static bool rename_to(HANDLE file, const wchar_t *name, DWORD flags, Names *names) {
  FILE_RENAME_INFO *request = &names->rename;
  const DWORD bytes = (DWORD)(wcslen(name) * sizeof *name);
  *request = (FILE_RENAME_INFO){.FileNameLength = bytes};
  memcpy(request, &flags, sizeof flags);  // the ordinary rename reads only REPLACING there
  memcpy((char *)request + offsetof(FILE_RENAME_INFO, FileName), name, bytes + sizeof *name);
  const int kind = flags & AS_POSIX ? RENAME_WITH_FLAGS : FileRenameInfo;
  return SetFileInformationByHandle(file, kind, request, sizeof *request + bytes);
}

static const wchar_t *name_aside(Names *names, int number) {
  wchar_t suffix[SUFFIX_ROOM];
  swprintf(suffix, SUFFIX_ROOM, L".replaced%d", number);
  return name_beside(names, suffix);
}

// The last resort, as a file that is open or mapped can still be renamed. Between the two renames
// both files are whole, under other names.
static bool set_aside_and_rename(HANDLE file, Names *names) {
  const HANDLE old = open_existing(names->target, DELETE);
  if (old == INVALID_HANDLE_VALUE) return false;
  bool is_aside = false;
  for (int i = 0; i < MOST_SET_ASIDE && !is_aside; i++)
    is_aside = rename_to(old, name_aside(names, i), REPLACING, names);
  const bool is_renamed = is_aside && rename_to(file, names->target, 0, names);
  const DWORD fault = GetLastError();
  if (is_aside && !is_renamed) rename_to(old, names->target, 0, names);
  CloseHandle(old);
  SetLastError(fault);
  return is_renamed;
}

// Virus scanners and indexers hold files for moments, so this tries for about a second.
static bool put_in_place(HANDLE file, Names *names) {
  for (DWORD pause = 1;; pause *= 2) {
    if (rename_to(file, names->target, REPLACING | AS_POSIX, names) ||
        rename_to(file, names->target, REPLACING, names) || set_aside_and_rename(file, names))
      return true;
    if (pause > LONGEST_PAUSE_MS) return false;
    Sleep(pause);
  }
}

static int replace(const char *path, Names *names, const FileIdentity *spared, FillFile *fill,
                   void *context) {
  HANDLE file = NULL;
  TRY(widen(path, names));
  TRY(find_target(names));
  TRY(claim(path, names, spared, &file));
  int status = fill((FileHandle)file, context);
  if (status == NNACL_OK && !(FlushFileBuffers(file) && put_in_place(file, names)))
    status = system_error();
  if (status == NNACL_OK) FlushFileBuffers(file);  // now for its new name
  FILE_DISPOSITION_INFO deletion = {TRUE};
  if (status != NNACL_OK)
    SetFileInformationByHandle(file, FileDispositionInfo, &deletion, sizeof deletion);
  CloseHandle(file);
  // One that is still mapped cannot be deleted, and waits for a later save.
  for (int i = 0; status == NNACL_OK && i < MOST_SET_ASIDE; i++) DeleteFileW(name_aside(names, i));
  return status;
}

int nnacl_replace_file(const char *path, const FileIdentity *spared, FillFile *fill,
                       void *context) {
  Names *names = malloc(sizeof *names);
  const int status = replace(path, names, spared, fill, context);
  free(names);
  return status;
}
#endif
