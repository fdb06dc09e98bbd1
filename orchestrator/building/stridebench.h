/* The interface of a stridebench backend in a shared library.
 *
 * Export `sb_OP` for each op that you have. It takes an SbCall and then the op's arguments, writes
 * its result into `out` (or the first tensor, if the op's name ends in _), and returns an SbStatus.
 *
 * Operands may differ in dtype, so check each one's. A number comes as a tensor with no axes, in the
 * dtype of the arithmetic: f32 beside 16-bit floats. `offsets` and `weights` may be NULL. A
 * reduction's `dim` lists its `count` axes in ascending order.
 *
 * `sb_plan_OP` is optional. It takes the same arguments with every `data` NULL, is called once
 * before any timing, and may leave a plan in `call->plan`.
 */
#ifndef STRIDEBENCH_H
#define STRIDEBENCH_H

#include <stdint.h>

/* DLPack's tensor. To use its own header, include that first. */
#ifndef DLPACK_VERSION
#ifndef DLPACK_MAJOR_VERSION
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLComplex = 5, kDLBool = 6 };

typedef struct {
    void *data; /* the first element, since byte_offset is always 0 */
    struct { int32_t device_type, device_id; } device;
    int32_t ndim;
    struct { uint8_t code, bits; uint16_t lanes; } dtype;
    int64_t *shape;
    int64_t *strides; /* in elements, and perhaps negative; never NULL */
    uint64_t byte_offset;
} DLTensor;
#endif
#endif

typedef enum { SB_OK = 0, SB_UNSUPPORTED = 1, SB_ERROR = 2 } SbStatus;

typedef struct {
    int64_t threads;           /* how many you may use */
    void *plan;                /* yours; NULL at first */
    void (*free_plan)(void *); /* if set, called on `plan` when the case ends */
    char message[1024];        /* the reason for any status but SB_OK */
} SbCall;

#ifdef __cplusplus
#define SB_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define SB_EXPORT __attribute__((visibility("default")))
#endif

#endif
