// Element types, numbered as ONNX numbers them.
#ifndef ARENAC_ELEMENT_TYPE_1
#define ARENAC_ELEMENT_TYPE_1

typedef enum {
  ARENAC_FLOAT32 = 1,
  ARENAC_UINT8 = 2,
  ARENAC_INT8 = 3,
  ARENAC_UINT16 = 4,
  ARENAC_INT16 = 5,
  ARENAC_INT32 = 6,
  ARENAC_INT64 = 7,
  ARENAC_BOOL = 9,
  ARENAC_FLOAT16 = 10,
  ARENAC_FLOAT64 = 11,
  ARENAC_UINT32 = 12,
  ARENAC_UINT64 = 13,
  ARENAC_BFLOAT16 = 16
} arenac_element_type;

#endif
