from benchmarks.planted.command import main

if __name__ == "__main__":
    main()
