/* A backend: functions named for the ops. stridebench.h has each one's prototype. */
#include <stdio.h>
#include <string.h>

#include "stridebench.h"

static int unsupported(SbCall *call, const char *reason) {
    snprintf(call->message, sizeof call->message, "%s", reason);
    return SB_UNSUPPORTED;
}

/* The stride of a tensor along an axis of the matrix that it is broadcast to. */
static int64_t stride(const DLTensor *tensor, int axis) {
    axis -= 2 - tensor->ndim;
    return axis < 0 || tensor->shape[axis] == 1 ? 0 : tensor->strides[axis];
}

int sb_mul(SbCall *call, const DLTensor *lhs, const DLTensor *rhs, const DLTensor *out) {
    if (out->ndim != 2 || out->dtype.code != kDLFloat || out->dtype.bits != 32)
        return unsupported(call, "only f32 matrices");
    int64_t a_step = stride(lhs, 1), b_step = stride(rhs, 1), out_step = stride(out, 1);
    for (int64_t row = 0; row < out->shape[0]; row++) {
        const float *a = (float *)lhs->data + row * stride(lhs, 0);
        const float *b = (float *)rhs->data + row * stride(rhs, 0);
        float *result = (float *)out->data + row * stride(out, 0);
        for (int64_t at = 0; at < out->shape[1]; at++)
            result[at * out_step] = a[at * a_step] * b[at * b_step];
    }
    return SB_OK;
}

int sb_index_select(SbCall *call, const DLTensor *input, int64_t dim, const DLTensor *index,
                    const DLTensor *out) {
    if (dim != 0 || input->ndim != 2 || input->strides[1] != 1 || out->strides[1] != 1 ||
        index->ndim != 1 || index->dtype.bits != 64)
        return unsupported(call, "only contiguous rows, by i64 indices");
    int64_t size = input->dtype.bits / 8;
    for (int64_t row = 0; row < out->shape[0]; row++) {
        int64_t at = ((int64_t *)index->data)[row * index->strides[0]];
        memcpy((char *)out->data + row * out->strides[0] * size,
               (char *)input->data + at * input->strides[0] * size, out->shape[1] * size);
    }
    return SB_OK;
}
