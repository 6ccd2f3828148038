// Reads the plain data that the compiler writes, and trusts none of it.
//
// All of it is numbers of up to 64 bits, seven bits to a byte with the lowest first, where a byte's
// high bit says that another follows. Past the end a reader gives zeros and is marked as failed, so
// its user may check once, at the end.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct {
  const uint8_t *at;
  size_t left;
  bool failed;
} Reader;

// Marks the reader as failed unless the condition holds, and says whether all is well so far.
static inline bool expect(Reader *reader, bool condition) {
  if (!condition) reader->failed = true, reader->left = 0;
  return !reader->failed;
}

static inline uint64_t read_number(Reader *reader) {
  uint64_t number = 0;
  for (unsigned shift = 0; expect(reader, reader->left > 0 && shift < 64); shift += 7) {
    const uint8_t byte = *reader->at++;
    reader->left--;
    number |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return number;
  }
  return 0;
}

// The number must fit a size_t, though `end` need not.
static inline size_t read_below(Reader *reader, uint64_t end) {
  const uint64_t number = read_number(reader);
  return expect(reader, number < end) ? (size_t)number : 0;
}

// The length of a list. Each item takes a byte at least.
static inline size_t read_count(Reader *reader) { return read_below(reader, reader->left); }

// The sign is the lowest bit.
static inline int64_t read_signed(Reader *reader) {
  const uint64_t number = read_number(reader);
  return (int64_t)((number >> 1) ^ -(number & 1));
}

// A double's bytes are reversed, which makes a round one a small number.
static inline double read_real(Reader *reader) {
  const uint64_t bits = __builtin_bswap64(read_number(reader));
  double real;
  memcpy(&real, &bits, sizeof real);
  return real;
}

// A length, and that many bytes.
static inline Reader read_part(Reader *reader) {
  const size_t length = read_count(reader);
  if (!expect(reader, length <= reader->left)) return *reader;
  const Reader part = {reader->at, length, false};
  reader->at += length;
  reader->left -= length;
  return part;
}
