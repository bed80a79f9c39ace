"""The limits of size and nesting on everything that gpumatrix reads. docs/limits.md lists them for users."""

MB = 1_000_000

NESTING = 64  # levels of a TOML document, of a matrix file with its aliases expanded, and of folders
JSON_NESTING = 200  # fixed by the JSON parser
TEXT_BYTES = 50 * MB  # any text file without a more specific limit
STREAM_BYTES = 200 * MB  # a pipe or a download, whose size is not known before it has been read
PIPE_WAIT_SECONDS = 3  # for a program to open a named pipe for writing

RESULTS_BYTES = 1000 * MB  # one file; 10,000 measured rows take about 470 MB
RESULTS_ROWS = 200_000  # in one file
ALL_RESULTS_BYTES = 2000 * MB  # the files that are read together
FOLDER_ENTRIES = 500_000  # files and folders that are searched for results
KIT_RESULT_BYTES = 20 * MB
LOCK_BYTES = 10 * MB  # lock.json and releases.json

MATRIX_BYTES = 10 * MB
MATRIX_NESTING = 20  # as written
MATRIX_VALUES = 1_000_000  # with aliases expanded
MATRIX_TEXT = 50 * MB  # characters, with aliases expanded
MATRIX_VALUE_LENGTH = 10_000  # characters in a key, or in one line of a value
MATRIX_ROWS = 50_000
MATRIX_ROWS_TEXT = 20 * MB  # characters in the packages, overrides, variables and tags of all rows
MATRIX_COMPARISONS = 2_000_000  # the rows of each grid times the versions in its exclusions, added up

MACHINES_BYTES = 10 * MB
MACHINES_LINES = 100_000
MACHINES_LINE_LENGTH = 10_000
MACHINE_KINDS = 100  # distinct pairs of GPU and driver

DEPENDENCY_FILE_BYTES = 5 * MB
PROJECT_LOCK_BYTES = 20 * MB
SETUP_SCRIPT_BYTES = 1 * MB
PROJECT_CODE_FILES = 5_000  # a project's own Python files
PROJECT_CODE_BYTES = 50 * MB
PROJECT_ENTRIES = 100_000  # files and folders that are searched for them
PROJECT_FOLDER_ENTRIES = 5_000  # a folder with more is taken to hold data
REQUIREMENTS = 10_000  # in one file with those that it includes
REQUIREMENT_CHARACTERS = 4_000
LINE_CHARACTERS = 100_000  # a requirement with all of its hashes
EXTRAS = 500  # extras and dependency groups of one project
SDIST_BYTES = 500 * MB  # of a source distribution, and of its files once unpacked
REPOSITORY_SECONDS = 120  # for git to fetch one commit
SDISTS = 100  # that one resolution may have to read
RELEASES_TURNED_DOWN = 200  # for their Requires-Python, in one resolution
SDIST_FILES = 100_000
INDEX_PAGE_BYTES = 100 * MB
WHEEL_TEXT_BYTES = 32 * MB  # a wheel's METADATA, RECORD or other text, once unpacked
EXTENSION_BYTES = 300 * MB  # an extension module that is read for its NumPy version, once unpacked
SETTINGS_BYTES = 1 * MB  # a file of the user's settings for pip or uv
