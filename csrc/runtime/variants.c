// Finds the program for a batch's sizes among those that a file holds.
//
// A variant is a part with: a part of sizes to check it with; the number of its values, and a part
// with their formulas; a list of values, each with the most that the memory's layout allows for;
// the list of places; the program; and its ports.
#include "runtime/model.h"

bool nnacl_read_program(Reader *reader, const NnaclModel *model, Array *arrays, size_t room,
                        Program *program) {
  program->is_bound = false;
  program->is_untrusted = true;
  program->arrays = arrays;
  program->array_count = read_below(reader, room + 1);
  for (size_t i = 0; i < program->array_count; i++) {
    const size_t block = read_below(reader, model->block_count);
    if (reader->failed) return false;
    const Array *whole = &model->blocks[block].array;
    const size_t first = read_below(reader, whole->bytes + 1);
    const size_t bytes = read_below(reader, whole->bytes - first + 1);
    arrays[i] = (Array){(char *)whole->data + first, bytes, whole->is_writable};
  }
  program->code = read_part(reader);
  return !reader->failed;
}

// For the free sizes that are at the start of the frame's values.
static bool serves(Reader *variant, Routine *routine, Working working) {
  Sizes *sizes = &routine->frame.sizes;
  sizes->count = read_below(variant, routine->most_values + 1);
  sizes->formulas = read_part(variant);
  if (!expect(variant, sizes->count >= sizes->free_count) || !nnacl_work_out(sizes, working))
    return false;
  for (size_t left = read_count(variant); left > 0; left--) {
    const double size = sizes->values[read_below(variant, sizes->count)];
    if (size > (double)read_number(variant)) return false;
  }
  return !variant->failed;
}

static int bind_variant(Reader *variant, const NnaclModel *model, Routine *routine) {
  Frame *frame = &routine->frame;
  frame->place_count = read_below(variant, routine->most_places + 1);
  for (size_t i = 0; i < frame->place_count; i++)
    routine->places[i] = read_below(variant, SIZE_MAX);
  if (!nnacl_read_program(variant, model, routine->arrays, routine->most_arrays, &routine->program))
    return nnacl_damaged_file();
  routine->ports = *variant;
  return nnacl_bind(&routine->program);
}

int nnacl_choose_variant(const NnaclModel *model, Routine *routine, const double *free) {
  const Sizes *sizes = &routine->frame.sizes;
  const size_t free_bytes = sizes->free_count * sizeof *free;
  if (routine->is_chosen && memcmp(free, sizes->values, free_bytes) == 0) return NNACL_OK;
  routine->is_chosen = false;
  memcpy(sizes->values, free, free_bytes);
  // A CPU that prefers other fusions than the exporting one did makes do with that one's.
  for (Working working = ALL_FORMULAS; working <= WITHOUT_QUESTIONS; working++) {
    Reader variants = routine->variants;
    for (size_t i = 0; i < routine->variant_count; i++) {
      Reader variant = read_part(&variants);
      read_part(&variant);
      if (!serves(&variant, routine, working)) continue;
      TRY(bind_variant(&variant, model, routine));
      routine->is_chosen = true;
      return NNACL_OK;
    }
  }
  return nnacl_fail(NNACL_PARAM_INVALID, "the model cannot take these shapes together");
}

int nnacl_check_variants(NnaclModel *model, Routine *routine, Needs *needs) {
  const Sizes *sizes = &routine->frame.sizes;
  Reader variants = routine->variants;
  for (size_t i = 0; i < routine->variant_count; i++) {
    Reader whole = read_part(&variants), trials = read_part(&whole);
    // They are the largest sizes that it serves, and perhaps others that need more scratch.
    for (int trial = 0; trial == 0 || (trial == 1 && trials.left > 0); trial++) {
      for (size_t k = 0; k < sizes->free_count; k++)
        sizes->values[k] = (double)read_number(&trials);
      Reader variant = whole;
      if (trials.failed || !serves(&variant, routine, WITHOUT_QUESTIONS))
        return nnacl_damaged_file();
      TRY(bind_variant(&variant, model, routine));
      add_needs(needs, &routine->program);
    }
  }
  return NNACL_OK;
}
