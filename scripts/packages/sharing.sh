# The runtimes that the sharing levers treat in ways of their own.
once ruby-3.4 conda_forge ruby-3.4 'ruby 3.4.*'
once python-3.13 conda_forge python-3.13 'python 3.13.* *_cp313'
once python-free-threaded conda_forge python-free-threaded 'python 3.14.* *_cp314t'
