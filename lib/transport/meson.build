subdir('nccl')
subdir('shm')
subdir('tcp')
subdir('ucx')
