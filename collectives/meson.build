subdir('shuffle')
