# A 64 KiB boot ROM. It turns on long mode and the vector registers, and calls the code at CODE.
# There is no interrupt table, so any fault resets the processor, which Bochs is told to stop at.

        .set ROM, 0xf0000
        .text
first:

        .code16
start:  cli
        lgdtl %cs:descriptors_pointer - first
        movl $0x40620, %eax             # PAE, and the three bits that allow SSE and XSAVE.
        movl %eax, %cr4
        movl $ROM + top_table - first, %eax
        movl %eax, %cr3
        movl $0xc0000080, %ecx          # EFER
        rdmsr
        orl $0x100, %eax                # Long mode.
        wrmsr
        movl $0x80000033, %eax          # Paging, protection and the floating-point unit.
        movl %eax, %cr0
        ljmpl $8, $ROM + long_mode - first

        .code64
long_mode:
        movl $0xd, %eax                 # Allow all the registers that this processor has, up to AVX-512's.
        xorl %ecx, %ecx
        cpuid
        andl $0xe7, %eax
        xorl %ecx, %ecx
        xorl %edx, %edx
        xsetbv
        # Bochs 2.7 loads a file into consecutive blocks of its own memory, but gives each block its address
        # only when that address is first used. So the file is whole only if it is first read in order.
        movl $CODE, %eax
touch:  movb (%rax), %cl
        addl $4096, %eax
        cmpl $END, %eax
        jb touch

        movl $CODE, %esp
        movl $CODE, %eax
        call *%rax

        .balign 8
descriptors:
        .quad 0, 0x00af9b000000ffff
descriptors_pointer:
        .word 15
        .long ROM + descriptors - first

        # The first GiB is mapped to itself. Each entry is marked as used already, since a ROM takes no writes.
        .org 0x1000
top_table:
        .quad ROM + 0x2000 + 0x23
        .org 0x2000
        .quad ROM + 0x3000 + 0x23
        .org 0x3000
        .set page, 0
        .rept 512
        .quad page << 21 | 0xe3
        .set page, page + 1
        .endr

        .org 0xfff0
        .code16
        ljmp $ROM >> 4, $start - first
        .org 0x10000
