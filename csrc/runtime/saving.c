// Saves a model: the file that it came from, with the present values of all that training changes.
#include "runtime/model.h"

enum { PIECE_BYTES = 4 << 20 };

static int write_all(const NnaclModel *model, FileHandle file, const void *data, size_t bytes) {
  for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
    if (done > 0)
      nnacl_forget_file_pages(&model->mapping);  // or a large file would all be in memory
    TRY(nnacl_write_file(file, (const char *)data + done, size_min(bytes - done, PIECE_BYTES)));
  }
  return NNACL_OK;
}

static int write_model(FileHandle file, void *context) {
  NnaclModel *model = context;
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
  return write_all(model, file, next, (size_t)(model->file + model->file_bytes - next));
}

int nnacl_save(NnaclModel *model, const char *path) {
  if (!model || !path) return nnacl_fail(NNACL_NULL_PTR, "an argument is NULL");
  const FileIdentity *source = model->mapping.bytes ? &model->mapping.identity : NULL;
  const int status = nnacl_replace_file(path, source, write_model, model);
  nnacl_forget_file_pages(&model->mapping);
  return status == NNACL_OK ? status : nnacl_blame(status, "cannot save", path);
}
