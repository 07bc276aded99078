//! What is known about the registers at one instruction of a function.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use memtrace_common::probe::{Argument, Effect, NO_ARGUMENT, Signature};

const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
const OTHER_SCRATCH_REGISTERS: [Register; 3] = [Register::RAX, Register::R10, Register::R11];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Zero,
    /// All 64 bits of an argument, as the function received it.
    Argument(Argument),
    /// The low 32 bits of an argument.
    LowHalf(Argument),
    /// An address, counted from that of the return address.
    Stack(i64),
}

/// What last set the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flags {
    Unknown,
    Compared {
        argument: Argument,
        with: u64,
    },
    /// A test of the lowest bit of some value.
    LowestBit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    registers: [Value; 16],
    pub flags: Flags,
}

impl State {
    pub fn at_entry() -> Self {
        let mut state = Self { registers: [Value::Unknown; 16], flags: Flags::Unknown };
        for (argument, register) in (0..).zip(ARGUMENT_REGISTERS) {
            state.set(register, Value::Argument(argument));
        }
        state.set(Register::RSP, Value::Stack(0));
        state
    }

    pub fn get(&self, register: Register) -> Value {
        if register.is_gpr64() {
            return self.registers[register.number()];
        }
        match register.is_gpr32().then(|| self.registers[register.number()]) {
            Some(Value::Argument(argument) | Value::LowHalf(argument)) => Value::LowHalf(argument),
            _ => Value::Unknown,
        }
    }

    fn set(&mut self, register: Register, value: Value) {
        if register.is_gpr() {
            self.registers[register.full_register().number()] = value;
        }
    }

    pub fn is_at_return_address(&self) -> bool {
        self.get(Register::RSP) == Value::Stack(0)
    }

    pub fn returns_null(&self) -> bool {
        self.get(Register::RAX) == Value::Zero
    }

    /// Whether the flags tell if a free's pointer is null.
    pub fn tests_null(&self, signature: Signature) -> bool {
        signature.effect == Effect::Free
            && self.flags == Flags::Compared { argument: signature.pointer, with: 0 }
    }

    /// Where the arguments that `signature` names at the entry are by now.
    pub fn locate(&self, signature: Signature) -> Option<Signature> {
        let find = |argument: Argument| {
            let holds = |place: &Argument| {
                self.get(ARGUMENT_REGISTERS[usize::from(*place)]) == Value::Argument(argument)
            };
            match argument {
                NO_ARGUMENT => Some(NO_ARGUMENT),
                _ => std::iter::once(argument).chain(0..6).find(holds),
            }
        };
        let Signature { effect, size, count, pointer } = signature;
        Some(Signature { effect, size: find(size)?, count: find(count)?, pointer: find(pointer)? })
    }

    /// What holds on both of two paths.
    pub fn meet(mut self, other: &Self) -> Self {
        for (mine, theirs) in self.registers.iter_mut().zip(other.registers) {
            if *mine != theirs {
                *mine = Value::Unknown;
            }
        }
        if self.flags != other.flags {
            self.flags = Flags::Unknown;
        }
        self
    }

    /// The state after `instruction`, and whether it stores anywhere but in its own frame.
    pub fn after(
        &self,
        instruction: &Instruction,
        info: &mut InstructionInfoFactory,
    ) -> (Self, bool) {
        let info = info.info(instruction);
        let stores = info.used_memory().iter().any(|memory| {
            writes(memory.access()) && !matches!(self.get(memory.base()), Value::Stack(_))
        });
        let mut next = *self;
        if is_call(instruction) {
            for register in ARGUMENT_REGISTERS.into_iter().chain(OTHER_SCRATCH_REGISTERS) {
                next.set(register, Value::Unknown);
            }
            next.flags = Flags::Unknown;
            return (next, stores);
        }
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            next.set(used.register(), Value::Unknown);
        }
        if let Some((register, value)) = self.result(instruction) {
            next.set(register, value);
        }
        if instruction.rflags_modified() != 0 {
            next.flags = self.flags_set_by(instruction);
        }
        (next, stores)
    }

    /// The register that `instruction` gives a value that can be followed.
    fn result(&self, instruction: &Instruction) -> Option<(Register, Value)> {
        let moved = |register: Register, by: i64| match self.get(register) {
            Value::Stack(offset) => Some(Value::Stack(offset.wrapping_add(by))),
            _ => None,
        };
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        match instruction.mnemonic() {
            Mnemonic::Push | Mnemonic::Pop if target != Register::RSP => {
                let increment = instruction.stack_pointer_increment().into();
                Some((Register::RSP, moved(Register::RSP, increment)?))
            }
            Mnemonic::Leave => Some((Register::RSP, moved(Register::RBP, 8)?)),
            Mnemonic::Xor if target == source && target.size() >= 4 => Some((target, Value::Zero)),
            Mnemonic::Mov if target.size() >= 4 => Some((target, self.get(source))),
            Mnemonic::Add => Some((target, moved(target, constant(instruction)? as i64)?)),
            Mnemonic::Sub => {
                Some((target, moved(target, (constant(instruction)? as i64).wrapping_neg())?))
            }
            Mnemonic::Lea if target.is_gpr64() && instruction.memory_index() == Register::None => {
                let displacement = instruction.memory_displacement64() as i64;
                Some((target, moved(instruction.memory_base(), displacement)?))
            }
            _ => None,
        }
    }

    fn flags_set_by(&self, instruction: &Instruction) -> Flags {
        let first = instruction.op0_register();
        match (instruction.mnemonic(), self.get(first), constant(instruction)) {
            (Mnemonic::Cmp, Value::Argument(argument), Some(with)) => {
                Flags::Compared { argument, with }
            }
            (Mnemonic::Test, Value::Argument(argument), None)
                if first == instruction.op1_register() =>
            {
                Flags::Compared { argument, with: 0 }
            }
            (Mnemonic::Test | Mnemonic::And, Value::Unknown, Some(1)) => Flags::LowestBit,
            _ => Flags::Unknown,
        }
    }
}

pub fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

/// The second operand, if it is an immediate.
pub fn constant(instruction: &Instruction) -> Option<u64> {
    let is_immediate = instruction.op_count() == 2
        && !matches!(instruction.op1_kind(), OpKind::Register | OpKind::Memory);
    is_immediate.then(|| instruction.try_immediate(1).ok())?
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}
