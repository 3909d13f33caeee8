subdir('shm')
subdir('tcp')
subdir('ucx')
