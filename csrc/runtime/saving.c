// Saves a model: the file that it came from, with the present values of all that training changes.
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/model.h"

enum { PIECE_BYTES = 4 << 20, WRITE_BITS = 0222 };

static int system_error(void) { return nnacl_fail(NNACL_IO_ERROR, "%s", strerror(errno)); }

static int write_all(const NnaclModel *model, int file, const void *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t written =
        write(file, (const char *)data + done, size_min(bytes - done, PIECE_BYTES));
    if (written < 0 && errno != EINTR) return system_error();
    if (written > 0) done += (size_t)written;
    if (done < bytes) nnacl_forget_pages(model);  // or a large file would all be in memory
  }
  return NNACL_OK;
}

static int write_model(NnaclModel *model, int file) {
  const Progress *progress = &model->trainer.progress;
  *model->progress =
      (SavedProgress){(double)progress->steps, (double)progress->updates,
                      (double)progress->pending_steps, progress->pending_rows, model->trainer.lr};
  const uint8_t *next = model->file;
  for (const Block *block = model->blocks; block < model->blocks + model->block_count; block++) {
    if (!block->is_saved) continue;
    TRY(write_all(model, file, next, (size_t)(block->source - next)));
    TRY(write_all(model, file, block->array.data, block->source_bytes));
    next = block->source + block->source_bytes;
  }
  TRY(write_all(model, file, next, (size_t)(model->file + model->file_bytes - next)));
  return fsync(file) == 0 ? NNACL_OK : system_error();
}

// The unfinished file always has the same name, so that power cuts cannot fill a disk with them.
// The lock keeps two saves out of it.
static int claim(const NnaclModel *model, int file, const char *unfinished) {
  struct stat held, named;
  if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return nnacl_fail(NNACL_IO_ERROR, "another save to it is under way");
  if (fstat(file, &held) != 0 || lstat(unfinished, &named) != 0 || held.st_ino != named.st_ino ||
      !S_ISREG(held.st_mode) || held.st_nlink != 1)
    return nnacl_fail(NNACL_IO_ERROR, "%s is in the way", unfinished);
  const struct stat *own = &model->mapped_file;
  if (model->is_mapped && own->st_dev == held.st_dev && own->st_ino == held.st_ino)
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

static int replace(NnaclModel *model, const char *path) {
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
  int status = claim(model, file, unfinished);
  if (status == NNACL_OK) {
    // As far as the user and the file system allow: only root may give a file away.
    if (exists && fchown(file, old.st_uid, old.st_gid) != 0) errno = 0;
    if (exists) fchmod(file, mode);
    status = write_model(model, file);
    if (status == NNACL_OK && rename(unfinished, target) != 0) status = system_error();
    if (status != NNACL_OK) unlink(unfinished);
  }
  close(file);
  if (status == NNACL_OK) sync_folder_of(unfinished);
  return status;
}

int nnacl_save(NnaclModel *model, const char *path) {
  if (!model || !path) return nnacl_fail(NNACL_NULL_PTR, "an argument is NULL");
  const int status = replace(model, path);
  nnacl_forget_pages(model);
  return status == NNACL_OK ? status : nnacl_blame(status, "cannot save", path);
}
