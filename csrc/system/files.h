// Mapping and replacing files. Paths are UTF-8 on Windows, and the system's own bytes elsewhere.
// Each call that gives a status also sets the thread's message.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef intptr_t FileHandle;  // a descriptor or a handle

// The same for all of a file's names.
typedef struct {
  uint64_t volume, number;
} FileIdentity;

static inline bool is_same_file(FileIdentity a, FileIdentity b) {
  return a.volume == b.volume && a.number == b.number;
}

typedef struct {
  const uint8_t *data;  // NULL for an empty file
  size_t bytes;
  FileIdentity identity;
  FileHandle kept;        // where the system needs it open for as long as it is mapped
  bool blocks_replacing;  // whether its volume cannot replace it whole while it is mapped
} MappedFile;

// For reading. Refuses what is not a regular file.
int nnacl_map_file(const char *path, MappedFile *file);
void nnacl_unmap_file(const MappedFile *file);

// Lets its pages leave the memory of the process, until they are read again.
void nnacl_forget_file_pages(const MappedFile *file);

// Has `fill` write "<path>.unfinished", and puts that in the place of `path` once it is on the
// disk. That name is always the same, so that power cuts cannot fill a disk, and whatever has it is
// lost, unless it is `spared`. A link and a file's permissions stay, and a read-only file is
// refused.
typedef int FillFile(FileHandle file, void *context);
int nnacl_replace_file(const char *path, const FileIdentity *spared, FillFile *fill, void *context);

// Writes all of the bytes, which are under 2 GiB.
int nnacl_write_file(FileHandle file, const void *data, size_t bytes);
