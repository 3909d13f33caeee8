/* The driver's calls are in the runtime's double. This library has the driver's name, and refers to
 * one of them so that the loader brings them all. */
int cuInit(unsigned flags);

int (*doubles_driver)(unsigned) = cuInit;
