// Reads a file's program into a model. The file is untrusted: every number in it is checked, and
// what the lists take in memory is in proportion to their bytes.
#include <math.h>
#include <stdlib.h>

#include "runtime/model.h"
#include "system/system.h"

enum { LENGTH_BYTES = 8, LARGE_BLOCK_BYTES = 4096 };
static const uint64_t MOST_BYTES = (uint64_t)1 << 40;  // of the arrays, or of the working memory
static const double LARGEST_COUNT = 0x1p53;

typedef struct Allocation {
  struct Allocation *next;
} Allocation;

typedef struct {
  Reader reader;
  NnaclModel *model;
  const uint8_t *tensors;  // those after the program's
  size_t tensor_bytes;
  bool lacks_memory;
} Opening;

int nnacl_damaged_file(void) { return nnacl_fail(NNACL_BAD_FILE, "its program is damaged"); }

// On a 32-bit CPU, a sound file may ask for more than can be addressed.
static size_t read_bytes(Opening *o) {
  const uint64_t bytes = read_number(&o->reader);
  if (expect(&o->reader, bytes <= MOST_BYTES))
    o->lacks_memory = !expect(&o->reader, bytes <= PTRDIFF_MAX);
  return o->reader.failed ? 0 : (size_t)bytes;
}

// Zeros on a cache line, which last until the model is closed. NULL once the reader has failed.
static void *allocate(Opening *o, size_t count, size_t item_bytes) {
  const size_t bytes = size_mul(count, item_bytes), whole = size_add(bytes, 2 * CACHE_LINE);
  if (!expect(&o->reader, bytes <= MOST_BYTES)) return NULL;
  Allocation *allocation = calloc(1, whole);  // which touches no page of a large one
  o->lacks_memory = !expect(&o->reader, allocation);
  if (!allocation) return NULL;
  allocation->next = o->model->allocations;
  o->model->allocations = allocation;
  o->model->memory.all += whole;
  char *start = (char *)(allocation + 1);
  nnacl_prefer_huge_pages(start, bytes);
  return start + -(uintptr_t)start % CACHE_LINE;
}

// A list's length, and room for its items. The length is 0 if there is no room.
static void *start_list(Opening *o, size_t item_bytes, size_t *count) {
  void *items = allocate(o, *count = read_count(&o->reader), item_bytes);
  if (!items) *count = 0;
  return items;
}

static const char *read_text(Reader *reader) {
  const Reader text = read_part(reader);
  return expect(reader, text.left > 0 && text.at[text.left - 1] == 0) ? (const char *)text.at : "";
}

static double *read_reals(Opening *o, size_t *count) {
  double *reals = start_list(o, sizeof(double), count);
  for (size_t i = 0; i < *count; i++) reals[i] = read_real(&o->reader);
  return reals;
}

// The large blocks lie together, because filling huge pages takes half the time of small ones.
static void place_large_blocks(Opening *o, size_t bytes) {
  char *next = allocate(o, bytes, 1);
  for (size_t i = 0; next && i < o->model->block_count; i++) {
    Array *array = &o->model->blocks[i].array;
    if (!array->data) array->data = next, next += round_up(array->bytes, CACHE_LINE);
  }
}

// In the order of their places in the file, so that saving can go through it once.
static void read_blocks(Opening *o) {
  enum { IN_PROGRAM, FIXED_TENSOR, SAVED_TENSOR, SOURCES };
  Reader *reader = &o->reader;
  NnaclModel *model = o->model;
  model->blocks = start_list(o, sizeof(Block), &model->block_count);
  size_t large_bytes = 0;
  for (size_t i = 0, passed = 0; i < model->block_count && !reader->failed; i++) {
    Block *block = &model->blocks[i];
    const size_t bytes = read_bytes(o), source = read_below(reader, SOURCES);
    if (source == IN_PROGRAM) {
      const Reader values = read_part(reader);
      *block = (Block){.source = values.at, .source_bytes = values.left};
    } else {
      const size_t first = read_below(reader, o->tensor_bytes + 1);
      *block = (Block){.source = o->tensors + first,
                       .source_bytes = read_below(reader, o->tensor_bytes - first + 1),
                       .is_saved = source == SAVED_TENSOR};
      expect(reader, first >= passed);
      passed = first + block->source_bytes;
    }
    if (!expect(reader, block->source_bytes <= bytes)) return;
    const bool stays = source == FIXED_TENSOR && block->source_bytes == bytes &&
                       (uintptr_t)block->source % WORD_BYTES == 0;
    block->array = (Array){NULL, bytes, source != FIXED_TENSOR};
    if (stays) {
      block->array.data = (void *)block->source;
      model->memory.mapped += bytes;
    } else if (bytes < LARGE_BLOCK_BYTES) {
      block->array.data = allocate(o, bytes, 1);
    } else {
      large_bytes = size_add(large_bytes, round_up(bytes, CACHE_LINE));
    }
  }
  place_large_blocks(o, large_bytes);
}

// The start of a writable block with this many bytes.
static void *read_block(Opening *o, size_t bytes) {
  const size_t index = read_below(&o->reader, o->model->block_count);
  if (o->reader.failed) return NULL;
  const Array *array = &o->model->blocks[index].array;
  return expect(&o->reader, array->is_writable && array->bytes == bytes) ? array->data : NULL;
}

// Returns its bytes.
static size_t read_tensor(Reader *reader, NnaclTensor *tensor, NnaclType last_type) {
  tensor->name = read_text(reader);
  tensor->type = read_below(reader, last_type + 1);
  tensor->array.ndim = read_below(reader, MAX_RANK + 1);
  size_t bytes = tensor->type == NNACL_INT8 ? 1 : tensor->type == NNACL_BFLOAT16 ? 2 : WORD_BYTES;
  for (size_t axis = 0; axis < tensor->array.ndim; axis++)
    bytes = size_mul(bytes, tensor->array.shape[axis] = read_below(reader, SIZE_LIMIT));
  return bytes;
}

static void read_weights(Opening *o) {
  NnaclModel *model = o->model;
  model->weights.tensors = start_list(o, sizeof(NnaclTensor), &model->weights.count);
  for (size_t i = 0; i < model->weights.count; i++) {
    NnaclTensor *weight = &model->weights.tensors[i];
    const size_t bytes = read_tensor(&o->reader, weight, NNACL_INT8);
    const Block *block = &model->blocks[read_below(&o->reader, model->block_count)];
    if (o->reader.failed || !expect(&o->reader, bytes <= block->array.bytes)) return;
    weight->array.data = block->array.data;
    weight->is_writable = block->is_saved;
  }
}

static void read_ports(Opening *o, Tensors *ports) {
  Reader *reader = &o->reader;
  ports->tensors = start_list(o, sizeof(NnaclTensor), &ports->count);
  ports->rules = allocate(o, ports->count, sizeof(PortRule));
  for (size_t i = 0; i < ports->count && !reader->failed; i++) {
    NnaclTensor *tensor = &ports->tensors[i];
    read_tensor(reader, tensor, NNACL_BOOL);
    for (size_t axis = 0; axis < tensor->array.ndim; axis++)
      ports->rules[i].free_size[axis] = read_below(reader, MOST_FREE_SIZES + 1);
    TargetRule *rule = &ports->rules[i].rule;
    rule->kind = read_below(reader, TARGET_KINDS);
    rule->ignores = read_below(reader, 2);
    rule->ignore_index = (int64_t)read_below(reader, (uint64_t)UINT32_MAX + 1) + INT32_MIN;
    const double *class_weights = read_reals(o, &rule->classes);
    rule->class_weights = rule->classes ? class_weights : NULL;
  }
}

static void read_trainer(Opening *o) {
  Reader *reader = &o->reader;
  NnaclModel *model = o->model;
  Trainer *trainer = &model->trainer;
  Program **programs[TRAINER_PROGRAMS] = {&trainer->backup, &trainer->restore,    &trainer->measure,
                                          &trainer->clip,   &trainer->accumulate, &trainer->release,
                                          &trainer->update};
  for (size_t i = 0; i < TRAINER_PROGRAMS; i++) {
    Reader ahead = *reader;
    const size_t room = read_count(&ahead);
    Array *arrays = allocate(o, room, sizeof(Array));
    *programs[i] = &model->programs[i];
    model->programs[i].frame = &model->no_frame;
    if (!arrays || !nnacl_read_program(reader, model, arrays, room, *programs[i])) return;
  }
  trainer->dials = read_block(o, sizeof(Dials));
  trainer->counter = read_block(o, sizeof(Counter));
  model->progress = read_block(o, sizeof(SavedProgress));
  model->loss = read_block(o, sizeof(float));
  trainer->groups = read_below(reader, SIZE_LIMIT);
  trainer->rates = read_block(o, 2 * trainer->groups * sizeof(double));
  trainer->steps_per_update = read_number(reader);
  trainer->clip_norm = read_real(reader);
  trainer->largest_norm = read_real(reader);
  trainer->averages = read_below(reader, 2);
  model->terms_per_row = read_real(reader);
  Schedule *schedule = &model->schedule;
  schedule->warmup = read_real(reader);
  schedule->cosine_steps = read_real(reader);
  schedule->floor = read_real(reader);
  schedule->factor = read_real(reader);
  schedule->milestones = read_reals(o, &schedule->milestone_count);
}

static void read_routine(Opening *o, Routine *routine) {
  Reader *reader = &o->reader;
  Frame *frame = &routine->frame;
  frame->sizes.free_count = read_below(reader, MOST_FREE_SIZES + 1);
  routine->arena_bytes = read_bytes(o);
  routine->most_values = read_count(reader);
  routine->most_places = read_count(reader);
  routine->most_arrays = read_count(reader);
  routine->variant_count = read_below(reader, MOST_VARIANTS + 1);
  routine->variants = read_part(reader);
  frame->sizes.values = allocate(o, routine->most_values + MOST_FREE_SIZES, sizeof(double));
  frame->places = routine->places = allocate(o, routine->most_places, sizeof(size_t));
  routine->arrays = allocate(o, routine->most_arrays, sizeof(Array));
  routine->program.frame = frame;
}

static int read_all(Opening *o) {
  NnaclModel *model = o->model;
  model->metadata = read_text(&o->reader);
  read_blocks(o);
  read_weights(o);
  read_ports(o, &model->inputs);
  read_ports(o, &model->targets);
  read_ports(o, &model->outputs);
  read_trainer(o);
  size_t arena_bytes = 0;
  for (Purpose purpose = 0; purpose < PURPOSES; purpose++) {
    read_routine(o, &model->routines[purpose]);
    arena_bytes = size_max(arena_bytes, model->routines[purpose].arena_bytes);
  }
  expect(&o->reader, o->reader.left == 0);
  model->arena = (Array){allocate(o, arena_bytes, 1), arena_bytes, true};
  for (Purpose purpose = 0; purpose < PURPOSES; purpose++)
    model->routines[purpose].frame.arena = model->arena;
  if (o->lacks_memory) return nnacl_fail(NNACL_NO_MEMORY, "there is not enough memory");
  return o->reader.failed ? nnacl_damaged_file() : NNACL_OK;
}

// A safetensors file is the length of its header, the header, and the tensors.
static int find_program(Opening *o) {
  const NnaclModel *model = o->model;
  const char *advice = "export it with Trainer.export() or `nnacl export`";
  uint64_t header_bytes;
  Seal found;
  if (model->file_bytes <= LENGTH_BYTES || model->file[LENGTH_BYTES] != '{')
    return nnacl_fail(NNACL_BAD_FILE, "it is not a model; %s", advice);
  memcpy(&header_bytes, model->file, LENGTH_BYTES);
  size_t left = model->file_bytes - LENGTH_BYTES;
  if (header_bytes > left || left - header_bytes < sizeof found)
    return nnacl_fail(NNACL_BAD_FILE, "it is truncated");
  const uint8_t *start = model->file + LENGTH_BYTES + header_bytes;
  left -= header_bytes;
  memcpy(&found, start, sizeof found);
  const Seal own = nnacl_seal(NULL, 0);
  if (memcmp(found.magic, own.magic, sizeof own.magic) != 0)
    return nnacl_fail(NNACL_BAD_FILE, "it holds no program for C; load it in Python and %s",
                      advice);
  if (!nnacl_runs_version(found.version))
    return nnacl_fail(NNACL_BAD_FILE,
                      "its program is for another version of this library; load it with "
                      "Trainer.load() in the nnacl_py of this version, and %s",
                      advice);
  if (found.program_bytes > left) return nnacl_fail(NNACL_BAD_FILE, "it is truncated");
  const size_t sealed_bytes = round_up(sizeof found + found.program_bytes, CACHE_LINE);
  if (sealed_bytes > left) return nnacl_fail(NNACL_BAD_FILE, "it is truncated");
  o->reader = (Reader){start + sizeof found, found.program_bytes, false};
  if (nnacl_seal(o->reader.at, o->reader.left).checksum != found.checksum)
    return nnacl_damaged_file();
  o->tensors = start + sealed_bytes;
  o->tensor_bytes = left - sealed_bytes;
  o->model->memory.mapped = sealed_bytes;
  if (read_number(&o->reader) == o->tensor_bytes) return NNACL_OK;
  return nnacl_fail(NNACL_BAD_FILE, "it is truncated, or has bytes after its end");
}

static bool grow_scratch(Host *host, size_t bytes) {
  void *scratch = malloc(bytes);
  if (!scratch) return false;
  free(host->scratch);
  host->scratch = scratch;
  host->scratch_bytes = bytes;
  return true;
}

static int check_programs(NnaclModel *model, Needs *needs) {
  for (size_t i = 0; i < TRAINER_PROGRAMS; i++) {
    TRY(nnacl_bind(&model->programs[i]));
    add_needs(needs, &model->programs[i]);
    model->memory.all += model->programs[i].capacity_bytes;
  }
  for (Purpose purpose = 0; purpose < PURPOSES; purpose++) {
    TRY(nnacl_check_variants(model, &model->routines[purpose], needs));
    model->memory.all += model->routines[purpose].program.capacity_bytes;
  }
  return needs->scratch_bytes <= MOST_BYTES ? NNACL_OK : nnacl_damaged_file();
}

static bool is_count(double value) {
  return value >= 0 && value <= LARGEST_COUNT && value == floor(value);
}

static int load(NnaclModel *model, Needs needs) {
  model->host.grow_scratch = grow_scratch;
  if ((needs.scratch_bytes && !grow_scratch(&model->host, needs.scratch_bytes)) ||
      !nnacl_pool_start(needs.workspace))
    return nnacl_fail(NNACL_NO_MEMORY, "there is not enough memory");
  for (const Block *block = model->blocks; block < model->blocks + model->block_count; block++)
    if (block->array.data != block->source)
      memcpy(block->array.data, block->source, block->source_bytes);
  const SavedProgress *saved = model->progress;
  if (!is_count(saved->steps) || !is_count(saved->updates) || !is_count(saved->pending_steps) ||
      !(saved->pending_rows >= 0 && saved->lr >= 0 && isfinite(saved->pending_rows + saved->lr)))
    return nnacl_fail(NNACL_BAD_FILE, "its count of steps or its learning rate is damaged");
  model->trainer.progress = (Progress){(uint64_t)saved->steps, (uint64_t)saved->updates,
                                       (uint64_t)saved->pending_steps, saved->pending_rows};
  model->trainer.lr = saved->lr;
  nnacl_forget_file_pages(&model->mapping);
  return NNACL_OK;
}

static int read_model(NnaclModel *model, bool loads) {
  Opening opening = {.model = model};
  TRY(find_program(&opening));
  TRY(read_all(&opening));
  Needs needs = {0};
  const int status = check_programs(model, &needs);
  if (status != NNACL_OK) return status == NNACL_NO_MEMORY ? status : NNACL_BAD_FILE;
  const size_t training_arena =
      size_max(model->routines[STEPPING].arena_bytes, model->routines[EVALUATING].arena_bytes);
  const size_t workers = (size_t)nnacl_get_num_threads() - 1;
  model->memory.all +=
      needs.scratch_bytes + workers * needs.workspace * sizeof(float) + sizeof *model;
  model->memory.training = model->memory.all - (model->arena.bytes - training_arena);
  return loads ? load(model, needs) : NNACL_OK;
}

// A mapping that would keep saves from replacing the file gives way to a copy.
static int copy_file(NnaclModel *model) {
  Opening opening = {.model = model};
  void *copy = allocate(&opening, model->file_bytes, 1);
  if (!copy) return nnacl_fail(NNACL_NO_MEMORY, "there is not enough memory");
  model->file = memcpy(copy, model->file, model->file_bytes);
  nnacl_unmap_file(&model->mapping);
  model->mapping.data = NULL;
  return NNACL_OK;
}

static int read_file(NnaclModel *model, const char *path, bool loads) {
  TRY(nnacl_map_file(path, &model->mapping));
  model->file = model->mapping.data, model->file_bytes = model->mapping.bytes;
  if (model->mapping.blocks_replacing && loads) TRY(copy_file(model));
  TRY(read_model(model, loads));
  if (model->mapping.blocks_replacing && !loads) {
    const NnaclMemory beside = model->memory;
    model->memory =
        (NnaclMemory){beside.training + model->file_bytes, beside.all + model->file_bytes, 0};
  }
  return NNACL_OK;
}

// From `path` or, if that is NULL, from the bytes.
static int opened(const char *path, const void *data, size_t bytes, bool loads,
                  NnaclModel **result) {
  if (result) *result = NULL;
  if (!result || !(path || data)) return nnacl_fail(NNACL_NULL_PTR, "an argument is NULL");
  NnaclModel *model = malloc(sizeof *model);
  if (!model) return nnacl_fail(NNACL_NO_MEMORY, "there is not enough memory");
  *model = (NnaclModel){.file = data, .file_bytes = bytes};
  const int status = path ? read_file(model, path, loads) : read_model(model, loads);
  if (status == NNACL_OK) return *result = model, NNACL_OK;
  nnacl_close(model);
  return nnacl_blame(status, "cannot open", path ? path : "the model");
}

int nnacl_open(const char *path, NnaclModel **model) { return opened(path, NULL, 0, true, model); }

int nnacl_open_memory(const void *data, size_t bytes, NnaclModel **model) {
  return opened(NULL, data, bytes, true, model);
}

int nnacl_memory_needed(const char *path, NnaclMemory *memory) {
  NnaclModel *model;
  TRY(opened(path, NULL, 0, false, memory ? &model : NULL));
  *memory = model->memory;
  nnacl_close(model);
  return NNACL_OK;
}

void nnacl_close(NnaclModel *model) {
  if (!model) return;
  for (size_t i = 0; i < TRAINER_PROGRAMS; i++) nnacl_release_program(&model->programs[i]);
  for (size_t i = 0; i < PURPOSES; i++) nnacl_release_program(&model->routines[i].program);
  for (Allocation *next; model->allocations; model->allocations = next) {
    next = model->allocations->next;
    free(model->allocations);
  }
  nnacl_unmap_file(&model->mapping);
  free(model->host.scratch);
  free(model);
}
