/* A driver with two GPUs, of which the second belongs to another job unless OWNS_BOTH_GPUS is set. */
#include <stdlib.h>
#include <string.h>

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strncpy(text, "535.54.03", size); return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 12020; return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) {
    *handle = index ? handle : NULL;
    return index && !getenv("OWNS_BOTH_GPUS") ? 4 : 0;
}
int nvmlDeviceGetName(void *gpu, char *text, unsigned size) { strncpy(text, gpu ? "Tesla T4" : "Tesla P100", size); return 0; }
int nvmlDeviceGetUUID(void *gpu, char *text, unsigned size) { strncpy(text, gpu ? "GPU-5678" : "GPU-1234", size); return 0; }
int nvmlDeviceGetCudaComputeCapability(void *gpu, int *major, int *minor) {
    *major = gpu ? 7 : 6;
    *minor = gpu ? 5 : 0;
    return 0;
}
