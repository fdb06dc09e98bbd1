# The cases of `full` at tiny sizes: shows in seconds that an installation works.
name: smoke
size: smoke
include: [full]
