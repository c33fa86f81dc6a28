# The oldest C library that the packages claim to run on, and a parser for the Compose file.
once glibc-2.28 conda_forge glibc-2.28 "sysroot_linux-$(uname -m | sed 's/x86_//') 2.28.*"
once compose conda_forge compose docker-compose
