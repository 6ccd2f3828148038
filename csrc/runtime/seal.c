// Tells a whole program that this version can run from any other bytes.
#include "runtime/model.h"

// Count this up whenever the file's layout changes, or an operation's meaning while its arguments
// stay as they are. Other changes give a new version by themselves.
static const char REVISION[] = "1";

static const uint64_t HASH_START = 0xcbf29ce484222325u, HASH_FACTOR = 0x100000001b3u;

// FNV-1a, but on eight bytes at a time. Any change within one such word changes the result.
static uint64_t hashed(uint64_t hash, const void *data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, (const char *)data + at, size_min(sizeof word, bytes - at));
    hash = (hash ^ word) * HASH_FACTOR;
    hash ^= hash >> 32;
  }
  return hash;
}

static uint64_t with_text(uint64_t hash, const char *text) {
  return text ? hashed(hash, text, strlen(text) + 1) : hash;
}

// Operations are only added at the end, so an earlier version's hash turns up on the way to this
// one's. It stops there, if that is `wanted`.
static uint64_t version(const uint64_t *wanted) {
  uint64_t hash = with_text(with_text(HASH_START, REVISION), FORMULA_WORDS TARGET_WORDS);
  const Operation *operation;
  for (size_t number = 0; (operation = nnacl_operation(number)); number++) {
    hash = with_text(hash, operation->name);
    for (size_t i = 0; i < operation->field_count; i++) {
      const Field *field = &operation->fields[i];
      const uint8_t form[] = {field->kind, field->written, field->optional};
      hash = hashed(with_text(with_text(hash, field->name), field->words), form, sizeof form);
    }
    if (wanted && hash == *wanted) break;
  }
  return hash;
}

bool nnacl_runs_version(uint64_t other) { return version(&other) == other; }

Seal nnacl_seal(const void *program, size_t bytes) {
  return (Seal){{'n', 'n', 'a', 'c', 'l', 'p', 'r', 'g'},
                version(NULL),
                bytes,
                hashed(HASH_START, program, bytes)};
}
