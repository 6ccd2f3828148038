#include <stdio.h>
#include <string.h>

#include "harness.h"
#include "nnacl.h"
#include "system.h"
#include "system/files.h"

static int write_text(FileHandle file, void *text) {
  return nnacl_write_file(file, text, strlen(text));
}

int save_text(const char *path, const char *text) {
  return nnacl_replace_file(path, NULL, write_text, (void *)text);
}

static bool shows(const MappedFile *file, const char *text) {
  return file->bytes == strlen(text) && (!*text || memcmp(file->data, text, file->bytes) == 0);
}

bool holds_text(const char *path, const char *text) {
  MappedFile file;
  if (nnacl_map_file(path, &file) != NNACL_OK) return false;
  const bool is_right = shows(&file, text);
  nnacl_unmap_file(&file);
  return is_right;
}

static bool is_refused(int status, const char *cause) {
  return status == NNACL_IO_ERROR && strstr(nnacl_last_error(), cause);
}

void test_mapped_files_can_be_replaced(void) {
  const char *const path = "données 猫/modèle", *const texts[] = {"first", "second", "third", ""};
  MappedFile files[4] = {0};
  enter_new_folder();
  make_folder("données 猫");
  for (size_t i = 0; i < 4; i++)
    CHECK(save_text(path, texts[i]) == NNACL_OK && nnacl_map_file(path, &files[i]) == NNACL_OK);
  for (size_t i = 0; i < 4; i++) {
    nnacl_forget_file_pages(&files[i]);
    CHECK(shows(&files[i], texts[i]));
    nnacl_unmap_file(&files[i]);
  }
  CHECK(save_text(path, "last") == NNACL_OK);  // which clears away what Windows could not delete
  CHECK(remove_path(path) && remove_path("données 猫"));
  leave_folder();
}

void test_paths_may_be_long(void) {
  char folder[201], path[402];
  snprintf(folder, sizeof folder, "%0200d", 0);
  snprintf(path, sizeof path, "%s/%s", folder, folder);
  enter_new_folder();
  make_folder(folder);
  CHECK(save_text(path, "far") == NNACL_OK && holds_text(path, "far"));
  CHECK(remove_path(path) && remove_path(folder));
  leave_folder();
}

static int fail_halfway(FileHandle file, void *path) {
  CHECK(write_text(file, "ne") == NNACL_OK && holds_text(path, "old"));
  CHECK(is_refused(save_text(path, "rival"), "under way"));
  return NNACL_ERR;
}

void test_a_failed_save_leaves_the_old_file(void) {
  MappedFile left = {0};
  enter_new_folder();
  CHECK(save_text("file", "old") == NNACL_OK);
  CHECK(nnacl_replace_file("file", NULL, fail_halfway, "file") == NNACL_ERR);
  set_read_only("file", true);
  CHECK(is_refused(save_text("file", "new"), "read-only"));
  set_read_only("file", false);
  CHECK(is_refused(save_text(".", "new"), "regular"));
  CHECK(is_refused(nnacl_map_file(".", &left), "regular"));
  CHECK(save_text("absent/file", "new") == NNACL_IO_ERROR);
  CHECK(nnacl_map_file("absent", &left) == NNACL_IO_ERROR);

  CHECK(save_text("file.unfinished", "from a power cut") == NNACL_OK);
  CHECK(nnacl_map_file("file.unfinished", &left) == NNACL_OK);
  CHECK(is_refused(nnacl_replace_file("file", &left.identity, write_text, "new"), "rename that"));
  nnacl_unmap_file(&left);
  CHECK(holds_text("file", "old"));
  CHECK(save_text("file", "new") == NNACL_OK && holds_text("file", "new") && remove_path("file"));
  leave_folder();
}
