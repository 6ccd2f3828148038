// Files on Linux, Android, macOS and the BSDs.
#define _FILE_OFFSET_BITS 64  // or a 32-bit program cannot ask about files with large numbers
#include "system/files.h"

#ifndef _WIN32
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

enum { WRITE_BITS = 0222 };

static int system_error(void) { return nnacl_fail(NNACL_IO_ERROR, "%s", strerror(errno)); }

static FileIdentity identity_of(const struct stat *facts) {
  return (FileIdentity){(uint64_t)facts->st_dev, facts->st_ino};
}

static int map_open_file(int file, MappedFile *mapped) {
  struct stat facts;
  if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode))
    return nnacl_fail(NNACL_IO_ERROR, "it is not a regular file");
  if ((uint64_t)facts.st_size > PTRDIFF_MAX) return nnacl_fail(NNACL_NO_MEMORY, "it is too large");
  const size_t bytes = (size_t)facts.st_size;
  const void *data = bytes ? mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
  if (data == MAP_FAILED) return system_error();
  *mapped = (MappedFile){.data = data, .bytes = bytes, .identity = identity_of(&facts)};
  return NNACL_OK;
}

int nnacl_map_file(const char *path, MappedFile *mapped) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe must not block
  if (file < 0) return system_error();
  const int status = map_open_file(file, mapped);
  close(file);
  return status;
}

void nnacl_unmap_file(const MappedFile *file) {
  if (file->data) munmap((void *)file->data, file->bytes);
}

void nnacl_forget_file_pages(const MappedFile *file) {
  if (file->data) madvise((void *)file->data, file->bytes, MADV_DONTNEED);
}

int nnacl_write_file(FileHandle file, const void *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t written = write((int)file, (const char *)data + done, bytes - done);
    if (written < 0 && errno != EINTR) return system_error();
    if (written > 0) done += (size_t)written;
  }
  return NNACL_OK;
}

static bool reaches_disk(int file) {
#ifdef F_FULLFSYNC  // macOS's fsync leaves the data in the drive's cache
  if (fcntl(file, F_FULLFSYNC) == 0) return true;
#endif
  return fsync(file) == 0;
}

// The lock keeps two saves out of the unfinished file.
static int claim(int file, const char *unfinished, const FileIdentity *spared) {
  struct stat held, named;
  if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return nnacl_fail(NNACL_IO_ERROR, "another save to it is under way");
  if (fstat(file, &held) != 0 || lstat(unfinished, &named) != 0 || held.st_ino != named.st_ino ||
      !S_ISREG(held.st_mode) || held.st_nlink != 1)
    return nnacl_fail(NNACL_IO_ERROR, "%s is in the way", unfinished);
  if (spared && is_same_file(*spared, identity_of(&held)))
    return nnacl_fail(NNACL_IO_ERROR, "the model was opened from %s; rename that first",
                      unfinished);
  return ftruncate(file, 0) == 0 ? NNACL_OK : system_error();
}

// So that the new name outlasts a power cut. Not every file system can.
static void sync_folder_of(char *path) {
  const int folder = open(dirname(path), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

int nnacl_replace_file(const char *path, const FileIdentity *spared, FillFile *fill,
                       void *context) {
  char resolved[PATH_MAX], unfinished[PATH_MAX];
  const char *target = realpath(path, resolved) ? resolved : path;
  struct stat old;
  const bool exists = stat(target, &old) == 0;
  if (exists && !S_ISREG(old.st_mode))
    return nnacl_fail(NNACL_IO_ERROR, "it is not a regular file");
  // Root may write to anything, but a file was made read-only so that it would be kept.
  if (exists && (!(old.st_mode & WRITE_BITS) || access(target, W_OK) != 0))
    return nnacl_fail(NNACL_IO_ERROR, "it is read-only");
  if (snprintf(unfinished, sizeof unfinished, "%s.unfinished", target) >= PATH_MAX)
    return nnacl_fail(NNACL_IO_ERROR, "its name is too long");
  const mode_t mode = exists ? old.st_mode & 0777 : 0666;
  const int file = open(unfinished, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, mode);
  if (file < 0) return system_error();
  int status = claim(file, unfinished, spared);
  if (status == NNACL_OK) {
    // As far as the user and the file system allow: only root may give a file away.
    if (exists && fchown(file, old.st_uid, old.st_gid) != 0) errno = 0;
    if (exists) fchmod(file, mode);
    status = fill(file, context);
    if (status == NNACL_OK && (!reaches_disk(file) || rename(unfinished, target) != 0))
      status = system_error();
    if (status != NNACL_OK) unlink(unfinished);
  }
  close(file);
  if (status == NNACL_OK) sync_folder_of(unfinished);
  return status;
}
#endif
