/* Marks what libfaro exports. Every other symbol is hidden. */
#pragma once

#define FARO_API __attribute__((visibility("default")))
