/* A Python whose interpreter is in a shared library. PROGRAM tells it where its modules are. */
int Py_BytesMain(int argc, char **argv);

int main(int argc, char **argv)
{
	argv[0] = PROGRAM;
	return Py_BytesMain(argc, argv);
}
