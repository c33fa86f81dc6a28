# The server for PyMongo's tests.
once mongodb-6 conda_forge mongodb-6 'mongodb 6.*'
