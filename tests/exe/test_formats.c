// The elements, tensor readers and checksum, on bytes that real writers do not make.
#include "runtime/exe/random.h"
#include "runtime/formats/json.h"
#include "runtime/formats/safetensors.h"
#include "runtime/formats/tensor_file.h"
#include "runtime/formats/weights_format.h"

#include <criterion/criterion.h>
#include <math.h>

#define BYTES(text) (const unsigned char *)(text), sizeof(text) - 1

Test(element, halves_keep_every_value_and_round_midpoints_to_even) {
  const AcType types[] = {ARENAC_FLOAT16, ARENAC_BFLOAT16};
  int wrong = 0;
  for (int i = 0; i < 2; i++) {
    for (uint32_t bits = 0; bits < 0xffff; bits++) {
      double number = ac_bits_to_number(types[i], bits);
      wrong += !isnan(number) && ac_bits_from_number(types[i], number) != bits;
      double middle = (number + ac_bits_to_number(types[i], bits + 1)) / 2;
      wrong += isfinite(middle) && ac_bits_from_number(types[i], middle) != bits + (bits & 1);
    }
  }
  cr_assert_eq(wrong, 0);
  cr_assert_eq(ac_bits_to_number(ARENAC_FLOAT16, 0x7bff), 65504);
  cr_assert_eq(ac_bits_to_number(ARENAC_BFLOAT16, 0xbfc0), -1.5);
  cr_assert_eq(ac_bits_from_number(ARENAC_FLOAT16, 1e300), 0x7c00);
  cr_assert_eq(ac_bits_from_number(ARENAC_FLOAT16, -1e-300), 0x8000);
}

Test(element, integers_convert_only_where_they_fit) {
  const struct {
    AcType from, to;
    int64_t value;
    bool fits;
  } cases[] = {
      {ARENAC_INT64, ARENAC_INT8, -128, true},  {ARENAC_INT64, ARENAC_INT8, 128, false},
      {ARENAC_INT32, ARENAC_UINT64, -1, false}, {ARENAC_UINT64, ARENAC_INT64, -1, false},
      {ARENAC_UINT8, ARENAC_INT16, 255, true},  {ARENAC_INT64, ARENAC_BOOL, 1, true},
      {ARENAC_INT64, ARENAC_BOOL, 2, false},    {ARENAC_UINT64, ARENAC_UINT64, -1, true},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    uint64_t bits = (uint64_t)cases[i].value;
    cr_expect_eq(ac_bits_convert(cases[i].from, cases[i].to, &bits), cases[i].fits, "case %zu", i);
  }
}

Test(proto, joins_packed_and_single_elements_around_other_fields) {
  AcStoredTensor stored;
  AcError error;
  cr_assert(ac_proto_parse(BYTES("\x38\x05"         // int64_data: 5
                                 "\x0a\x02\x02\x02" // dims, packed: 2, 2
                                 "\x3a\x03\x06\x80\x01"
                                 "\x42\x01x" // name
                                 "\x10\x07"  // data_type: int64
                                 "\x38\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"),
                           &stored, &error));
  int64_t got[4], want[] = {5, 6, 128, -1};
  cr_assert(ac_stored_decode(&stored, ARENAC_INT64, got, &error));
  cr_assert_arr_eq(got, want, sizeof want);
}

Test(proto, refuses_every_truncation) {
  static const unsigned char whole[] = "\x08\x02\x10\x01\x4a\x08\0\0\x80\x3f\0\0\0\x40";
  AcStoredTensor stored;
  AcError error;
  cr_assert(ac_proto_parse(BYTES(whole), &stored, &error));
  for (size_t size = 0; size < sizeof whole - 1; size++)
    cr_expect_not(ac_proto_parse(whole, size, &stored, &error), "at %zu bytes", size);
}

static bool parses_with_header(const char *header, size_t data_bytes) {
  unsigned char file[256] = "\x93NUMPY\x01";
  int length = snprintf((char *)file + 10, sizeof file - 10, "%s", header);
  file[8] = (unsigned char)length;
  AcStoredTensor stored;
  AcError error;
  return ac_npy_parse(file, 10 + (size_t)length + data_bytes, &stored, &error);
}

Test(npy, reads_any_spelling_of_the_header_and_refuses_the_rest) {
  cr_expect(parses_with_header("{\"shape\":(2L,1L),\"fortran_order\":True,\"descr\":\"<V2\"}", 4));
  cr_expect(parses_with_header("{'descr': '|b1', 'fortran_order': False, 'shape': ()}\n", 1));
  cr_expect_not(parses_with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}", 7));
  cr_expect_not(parses_with_header("{'descr': '<f4', 'shape': (2,)}", 8));
  cr_expect_not(parses_with_header("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", 8));
  cr_expect_not(parses_with_header(
      "{'descr': '<f4', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", 0));
}

Test(checksum, sees_every_bit_and_ignores_how_the_bytes_arrive) {
  unsigned char bytes[300] = {0};
  uint64_t of_zeros = ac_checksum(bytes, sizeof bytes);
  cr_assert_neq(ac_checksum(bytes, sizeof bytes - 1), of_zeros);
  int unseen = 0, differing = 0;
  for (size_t bit = 0; bit < 8 * sizeof bytes; bit++) {
    bytes[bit / 8] = (unsigned char)(1 << bit % 8);
    unseen += ac_checksum(bytes, sizeof bytes) == of_zeros;
    bytes[bit / 8] = 0;
  }
  for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (unsigned char)(i * 7);
  for (size_t cut = 0; cut <= sizeof bytes; cut++) {
    AcChecksum sum = {0};
    ac_checksum_add(&sum, bytes, cut);
    ac_checksum_add(&sum, bytes + cut, sizeof bytes - cut);
    differing += ac_checksum_result(sum) != ac_checksum(bytes, sizeof bytes);
  }
  cr_assert_eq(unseen, 0);
  cr_assert_eq(differing, 0);
}

Test(view, a_window_may_start_and_end_within_any_row) {
  enum { COUNT = 2 * 3 * 5, WINDOW = 7 };
  int16_t held[COUNT], packed[COUNT], back[COUNT];
  for (int i = 0; i < COUNT; i++) held[i] = (int16_t)i;
  AcView view = {ARENAC_INT16, {4, {5, 1, 2, 3}}, {1, 9, 15, 5}, (const char *)held}, other = view;
  other.data = (const char *)back;
  for (int first = 0; first < COUNT; first += WINDOW) {
    const int count = COUNT - first < WINDOW ? COUNT - first : WINDOW;
    ac_view_gather(&view, first, count, packed + first);
    ac_view_scatter(&other, first, count, packed + first);
  }
  for (int i = 0; i < COUNT; i++) cr_expect_eq(packed[i], i / 6 + i % 6 * 5);
  cr_assert_arr_eq(back, held, sizeof held);
}

static bool reads_as(const char *text, const char *wanted_or_null) {
  char copy[64];
  AcJsonReader json = {copy, copy + snprintf(copy, sizeof copy, "%s", text)};
  const char *got = ac_json_take_string(&json);
  return wanted_or_null ? got && !strcmp(got, wanted_or_null) : !got && json.failed;
}

Test(json, strings_are_decoded_or_refused) {
  cr_expect(reads_as(" \"\\u00e9\\u20ac\\ud83d\\ude00\\n\\/\"", "\u00e9\u20ac\U0001f600\n/"));
  const char *const bad[] = {"\"open",      "\"\\",    "\"\\u12\"", "\"\\u0000\"",
                             "\"\\ud83d\"", "\"\\q\"", "\"\n\""};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
    cr_expect(reads_as(bad[i], NULL), "%s", bad[i]);
  cr_expect_eq(ac_json_compare("a\xe9", "a\u00e9"), 0); // a stray byte, and what it is written as
}

Test(shuffle, is_a_permutation_that_favours_no_place) {
  enum { KEYS = 2000, FEW = 5 };
  for (int64_t count = 1; count < 1100; count += count / 3 + 1) {
    bool seen[1100] = {0};
    int64_t distinct = 0;
    for (int64_t place = 0; place < count; place++) {
      const int64_t sample = ac_shuffled(place, count, (uint64_t)count);
      distinct += sample < count && !seen[sample];
      seen[sample] = true;
    }
    cr_expect_eq(distinct, count);
  }
  int firsts[FEW] = {0};
  for (uint64_t key = 0; key < KEYS; key++) firsts[ac_shuffled(0, FEW, key)]++;
  for (int i = 0; i < FEW; i++) cr_expect_lt(abs(firsts[i] - KEYS / FEW), 70);
}
